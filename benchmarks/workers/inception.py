"""Windows a second in training InceptionTime: Sensilla's whole training stage, or a plain float32 loop."""

import json
import sys
import time

import torch
from torch import Tensor, nn

import sensilla
from sensilla.networks.blueprints import blueprints
from sensilla.options import FitOptions
from sensilla.workflow.prepare import Prepared, prepare
from sensilla.workflow.train import train

OPTIONS = FitOptions.of({"test": "subject >= 8", "window": 128, "hop": 64, "epochs": 40})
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


def plain_rate(prepared: Prepared, warm_up: int = 3, steps: int = 100) -> float:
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
    return steps * BATCH / (time.perf_counter() - times[warm_up])


def sensilla_rate(prepared: Prepared) -> float:
    """With augmentation, validation and start-up counted in."""
    start = time.perf_counter()
    train(prepared, blueprints("inception"), OPTIONS)
    return float(OPTIONS.epochs * (prepared.training.facts["fold"] != 0).sum() / (time.perf_counter() - start))


data = sensilla.read("watch_exercises/watch.csv.gz", target="exercise", group="subject", series="recording")
print(
    json.dumps(
        {"rate": {"plain": plain_rate, "sensilla": sensilla_rate}[sys.argv[1]](prepare(data, OPTIONS, cross_fit=False))}
    )
)
