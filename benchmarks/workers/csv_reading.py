"""Seconds to read a 200 MB CSV with time stamps."""

import json
import sys
import timeit

import numpy as np
import pandas as pd
import polars as pl

import sensilla

ROWS, path = 2_400_000, sys.argv[1]
stamps = np.datetime64("2024-01-01", "ms") + np.arange(ROWS) * np.timedelta64(10, "ms")
pl.DataFrame(np.random.default_rng(0).normal(size=(ROWS, 7))).insert_column(0, pl.Series("time", stamps)).write_csv(
    path, float_precision=5
)
readers = {
    "sensilla": lambda: sensilla.read(path),
    "stamps parsed": lambda: pd.read_csv(path, parse_dates=["time"]),
    "stamps as text": lambda: pd.read_csv(path),
}
print(json.dumps({name: timeit.repeat(read, number=1, repeat=9) for name, read in readers.items()}))
