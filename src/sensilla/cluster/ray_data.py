"""Batch prediction on Ray Data. This machine reads and cuts, and the cluster runs the graph."""

import logging
import os
import pickle
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
import polars as pl

from sensilla.cluster.connection import connected
from sensilla.data.recordings import Data
from sensilla.data.spec import WindowSpec
from sensilla.data.windows import Windows
from sensilla.machine import CORES
from sensilla.runtime.graph import joined
from sensilla.runtime.predictor import Predictor
from sensilla.tasks import Outputs

BLOCK_VALUES, BLOCKS_A_CORE = 2**23, 2


def predict(
    predictor: Predictor, address: str, data: Data, spec: WindowSpec, is_rolling: bool, as_events: bool
) -> Iterator[pl.DataFrame]:
    with connected(address) as cluster:
        import ray

        context = ray.data.DataContext.get_current()
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        context.enable_progress_bars = context.print_on_execution_start = False
        model = ray.put(predictor.file)

        def run(cut: Windows, whole: bool) -> Outputs:
            count = max(BLOCKS_A_CORE * sum(cluster.cores), len(cut) // cut.batch_size(BLOCK_VALUES))
            parts = np.array_split(np.arange(len(cut)), min(count, len(cut)))
            blocks = [
                {"place": place, "cut": pickle.dumps(cut[own].detached(whole))} for place, own in enumerate(parts)
            ]
            rows = ray.data.from_items(blocks, override_num_blocks=len(blocks)).map(partial(_run, model, whole))
            return joined(
                [pickle.loads(own["outputs"]) for own in sorted(rows.take_all(), key=lambda own: own["place"])]
            )

        yield from predictor.predict(data, spec, is_rolling, as_events, run)


def _run(model: Any, whole: bool, block: dict[str, Any]) -> dict[str, Any]:
    os.environ[CORES] = "1"
    return {"place": block["place"], "outputs": pickle.dumps(_opened(model).run(pickle.loads(block["cut"]), whole))}


@lru_cache(1)
def _opened(model: Any) -> Predictor:
    import ray

    return Predictor(ray.get(model))
