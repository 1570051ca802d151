"""Windows a second in training: Sensilla's whole training stage, or InceptionTime in a plain float32 loop."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

import sensilla
from sensilla.networks.blueprints import blueprints
from sensilla.options import FitOptions
from sensilla.strategies.supervised import Supervised
from sensilla.workflow.prepare import Prepared, prepare
from sensilla.workflow.train import train

OPTIONS = FitOptions.of({"test": "subject >= 8", "window": 128, "hop": 64})
BATCH = 64


class PlainModule(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.bottleneck = nn.Conv1d(inputs, 32, 1, bias=False)
        self.convs = nn.ModuleList(nn.Conv1d(32, 32, size, padding=size // 2, bias=False) for size in (39, 19, 9))
        self.pooled = nn.Sequential(nn.MaxPool1d(3, 1, 1), nn.Conv1d(inputs, 32, 1, bias=False))
        self.norm = nn.BatchNorm1d(128)

    def forward(self, signal: Tensor) -> Tensor:
        narrow = self.bottleneck(signal)
        return self.norm(torch.cat([*(conv(narrow) for conv in self.convs), self.pooled(signal)], dim=1)).relu()


class PlainBlock(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.stack = nn.Sequential(PlainModule(inputs), PlainModule(128), PlainModule(128))
        widen = nn.Conv1d(inputs, 128, 1, bias=False) if inputs != 128 else nn.Identity()
        self.shortcut = nn.Sequential(widen, nn.BatchNorm1d(128))

    def forward(self, signal: Tensor) -> Tensor:
        return (self.stack(signal) + self.shortcut(signal)).relu()


def plain_rate(prepared: Prepared, warm_up: int = 3, steps: int = 100) -> dict[str, float]:
    """The steady rate of the loop alone: no augmentation, validation or start-up."""
    windows = torch.from_numpy(prepared.training.windows.gather(slice(None))).contiguous()
    targets = torch.from_numpy(prepared.task.encode(prepared.training))
    head = [nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(128, int(targets.max()) + 1)]
    network = nn.Sequential(PlainBlock(windows.shape[1]), PlainBlock(128), *head)
    optimiser, times = torch.optim.AdamW(network.parameters()), []
    for batch in torch.randint(len(windows), (warm_up + steps, BATCH)):
        times.append(time.perf_counter())
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(windows[batch]), targets[batch]).backward()
        optimiser.step()
    return {"rate": steps * BATCH / (time.perf_counter() - times[warm_up])}


def sensilla_rate(prepared: Prepared, network: str) -> dict[str, float]:
    """With augmentation, validation and start-up counted in, but not the imports that a first optimiser makes."""
    torch.optim.AdamW(nn.Linear(1, 1).parameters())
    with mock.patch.object(Supervised, "loss", lambda *given, loss=Supervised.loss: counted(loss, *given)):
        start = time.perf_counter()
        trained = train(prepared, blueprints(network, forms=("pattern", "window")), OPTIONS)
        seconds = time.perf_counter() - start
    weights = sum(own.numel() for own in trained.families[0].members[0].parameters())
    return {"rate": sum(batches) / seconds, "weights": weights}


def counted(loss: Callable[..., Tensor], *given: Any) -> Tensor:
    batches.append(len(given[-1]))
    return loss(*given)


data = sensilla.read("watch_exercises/watch.csv.gz", target="exercise", group="subject", series="recording")
examples, batches = prepare(data, OPTIONS, cross_fit=False), list[int]()
if sys.argv[1] == "windows":  # for a peer
    np.savez(sys.argv[2], X=examples.training.windows.gather(slice(None)), y=examples.task.encode(examples.training))
else:
    print(json.dumps(plain_rate(examples) if sys.argv[1] == "plain" else sensilla_rate(examples, sys.argv[2])))
