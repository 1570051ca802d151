"""NeuralForecast's PatchTST on ETTh1, in the paper's shape, for a given number of steps."""

import json
import logging
import sys

import pandas as pd
from neuralforecast import NeuralForecast
from neuralforecast.models import PatchTST

logging.disable(logging.WARNING)
table = pd.read_csv("etth1/ETTh1.csv", parse_dates=["date"], index_col="date")[:14400]
table = (table - table[:8640].mean()) / table[:8640].std(ddof=0)
series = table.reset_index(names="ds").melt("ds", var_name="unique_id", value_name="y")
model = PatchTST(
    h=96, input_size=512, hidden_size=16, n_heads=4, linear_hidden_size=128, dropout=0.3, fc_dropout=0.3,
    learning_rate=1e-3, windows_batch_size=128, max_steps=int(sys.argv[1]), val_check_steps=int(sys.argv[1]),
    random_seed=1, enable_progress_bar=False, enable_model_summary=False, logger=False,
)  # fmt: skip
answers = NeuralForecast([model], freq="h").cross_validation(series, val_size=2880, test_size=2880, n_windows=None)
print(json.dumps({"mse": float(((answers["PatchTST"] - answers["y"]) ** 2).mean())}))
