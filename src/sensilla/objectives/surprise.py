"""How surprising a window is, beside a machine's normal running.

Each channel gets several signs, each over several spans of the latest samples: its level, its level given the other
channels, and the mean and the energy of what the network failed to predict. Each sign has a Student's t distribution
whose degrees of freedom are the number of independent values that normal running showed. A channel that only drifted
has shown few, so its drifting further surprises little.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

MOST_FREEDOM, LEAST_SPREAD = 30.0, 1e-3


@dataclass(frozen=True)
class Recent:
    """[example, channel, step], with zeros before a stretch began."""

    level: Tensor
    residual: Tensor
    is_valid: Tensor  # [example, 1, step]: the prediction had a past to go on

    def __getitem__(self, index: Tensor) -> "Recent":
        return Recent(self.level[index], self.residual[index], self.is_valid[index])


@dataclass(frozen=True)
class Normal:
    """Any dimension before these is the example's."""

    level_mix: Tensor  # [channel, channel]
    residual_mix: Tensor
    centre: Tensor  # [channel, sign]
    gain: Tensor
    freedom: Tensor

    @classmethod
    def of(cls, recent: Recent, spans: Tensor) -> "Normal":
        """From examples in the order of time."""
        mixes = _given_the_others(recent.level[..., -1]), _given_the_others(recent.residual[..., -1])
        values = signs(recent, spans, *mixes)
        freedom = (independent(values) - 1).clamp(1, MOST_FREEDOM)
        return cls(*mixes, values.mean(dim=0), 1 / (values.std(dim=0, correction=0) + LEAST_SPREAD), freedom)

    def surprise(self, recent: Recent, spans: Tensor) -> tuple[Tensor, Tensor]:
        """The score, and each channel's part in it.

        Any sign may be the one that shows a fault, in one channel or in many (after Xie and Siegmund, 2013).
        """
        z = (signs(recent, spans, self.level_mix, self.residual_mix) - self.centre) * self.gain
        each = ((self.freedom + 1) / 4 * (z.square() / self.freedom).log1p()).logsumexp(dim=2) - math.log(z.shape[2])
        return torch.nn.functional.softplus(each - math.log(z.shape[1])).sum(dim=1), each


def averaging(window: int) -> Tensor:
    """[step, span]: the means of the last 1, 4, 16, ... steps, up to those that have a quarter window before them."""
    longest = window - window // 4
    lengths = sorted({4**power for power in range(9) if 4**power < longest / 2} | {longest})
    return torch.stack([(torch.arange(window) >= window - length) / length for length in lengths], dim=1)


def signs(recent: Recent, spans: Tensor, level_mix: Tensor, residual_mix: Tensor) -> Tensor:
    """[example, channel, sign]."""
    level = recent.level @ spans
    found = [level, level_mix @ level] if level.shape[1] > 1 else [level]
    residual = residual_mix @ recent.residual
    found.append(residual @ spans)
    if spans.shape[1] > 1:  # the cube root of a mean square is nearly normal, and a dead sensor shows as too low a one
        found.append(((residual.square() + (1 - recent.is_valid)) @ spans[:, 1:] + 1e-6) ** (1 / 3))
    return torch.cat(found, dim=2)


def _given_the_others(values: Tensor) -> Tensor:
    """Turns each channel into what the others do not explain of it, with unit variance.

    Two drifting channels correlate by chance, so a correlation counts only as far as it exceeds that.
    """
    spread = values.std(dim=0, correction=0) + LEAST_SPREAD
    z, count = ((values - values.mean(dim=0)) / spread).double(), independent(values).double()
    correlation = z.T @ z / len(z)
    chance = (1 - correlation.square()).square() * 2 / torch.maximum(count[:, None], count)
    correlation = correlation * (1 - chance / (correlation.square() + 1e-12)).clamp(min=0)
    strengths, axes = torch.linalg.eigh(correlation.fill_diagonal_(1))
    precision = axes / strengths.clamp(min=max(1e-4, -2 * float(strengths.min()))) @ axes.T
    mix = precision / precision.diagonal().unsqueeze(1)
    return (mix / ((z @ mix.T).std(dim=0, correction=0) + LEAST_SPREAD).unsqueeze(1)).float() / spread


def independent(values: Tensor) -> Tensor:
    """How many independent values each series along the first dimension is worth, by its autocorrelation."""
    count = len(values)
    power = torch.fft.rfft(values - values.mean(dim=0), 2 * count, dim=0).abs().square()
    covariance = torch.fft.irfft(power, dim=0)[:count]
    correlation = covariance / (covariance[:1] + 1e-20)
    memory = 2 * (correlation * (correlation > 0).cummin(dim=0).values).sum(dim=0) - 1
    return count / memory.clamp(min=1)
