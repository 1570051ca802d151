"""How far a window is from a machine's normal running.

Each channel gets several signs, each over several spans of the latest samples: its level, its level given the other
channels, its swing, and the mean and the energy of what the network failed to predict. A channel's part in the score is
its sign that lies the most standard deviations from normal.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sensilla.data.runs import Ints

RANGE = 4.0  # deviations within which one channel is trusted to explain another
DOUBT = 40.0  # a level that training showed only so many independent values of counts for half
LEAST_SPREAD = 0.1  # in a channel's own deviations: however sure, a far smaller change is of no interest
# Signs that rest on a fitted model are the less steady from one day to the next, and must stand further out.
WEIGHTS = {"level": 1.0, "relation": 0.7, "swing": 0.8, "drift": 0.5, "energy": 0.5}


@dataclass(frozen=True)
class Recent:
    """[example, channel, step], with zeros before a stretch began."""

    level: Tensor
    residual: Tensor
    is_valid: Tensor  # [example, 1, step]: the prediction had a past to go on

    def __getitem__(self, index: Tensor | Ints) -> "Recent":
        return Recent(self.level[index], self.residual[index], self.is_valid[index])


@dataclass(frozen=True)
class Normal:
    """Any dimension before these is the example's."""

    level_mix: Tensor  # [channel, channel]
    residual_mix: Tensor
    centre: Tensor  # [channel, sign]
    gain: Tensor

    @classmethod
    def of(cls, recent: Recent, spans: Tensor) -> "Normal":
        """From examples in the order of time. A channel that only drifted says little by drifting further."""
        moves = recent.level[..., -1].std(dim=0, correction=0) > 1e-6
        mixes = _given_the_others(recent.level[..., -1], moves), _given_the_others(recent.residual[..., -1], moves)
        found, shown = signs(recent, spans, *mixes), independent(recent.level[..., -1:])
        trust = shown / (shown.square() + DOUBT**2).sqrt()
        trust, gains = trust / trust.max(), []
        for name, values in found.items():
            weight = WEIGHTS[name] * (trust.sqrt() if name in ("drift", "energy") else trust)
            variance = (values - values.nanmean(dim=0)).square().nanmean(dim=0)
            gains.append(weight / (variance + (LEAST_SPREAD * WEIGHTS[name]) ** 2).sqrt())
        return cls(*mixes, torch.cat([*found.values()], dim=2).nanmean(dim=0), torch.cat(gains, dim=1))

    def distance(self, recent: Recent, spans: Tensor) -> tuple[Tensor, Tensor]:
        """The score, and each channel's part in it. In a series the worst channel counts, and in a row all do."""
        values = torch.cat([*signs(recent, spans, self.level_mix, self.residual_mix).values()], dim=2)
        z = ((values - self.centre) * self.gain).abs()
        each = torch.where(z.isnan(), 0.0, z).amax(dim=2)
        return each.amax(dim=1) if len(spans) > 1 else each.log1p().square().sum(dim=1).sqrt(), each


def averaging(window: int) -> Tensor:
    """[step, span]: the means of the last 1, 4, 16, ... steps, up to those that have a quarter window before them."""
    longest = window - window // 4
    lengths = sorted({4**power for power in range(9) if 4**power < longest / 2} | {longest})
    return torch.stack([(torch.arange(window) >= window - length) / length for length in lengths], dim=1)


def signs(recent: Recent, spans: Tensor, level_mix: Tensor, residual_mix: Tensor) -> dict[str, Tensor]:
    """Each is [example, channel, span]. One that needs a whole span is NaN until the stretch has lasted that long."""
    level, residual = recent.level @ spans, residual_mix @ recent.residual
    found = {"level": level, "relation": _mixed(level_mix, level), "drift": residual @ spans}
    if spans.shape[1] > 1:
        is_whole = recent.is_valid @ spans[:, 1:] > 0.9999
        found["swing"] = torch.where(is_whole, (recent.level.square() @ spans[:, 1:] + 1e-6).sqrt(), torch.nan)
        # The cube root of a mean square is nearly normal, and a frozen sensor shows as too low a one.
        found["energy"] = torch.where(is_whole, (residual.square() @ spans[:, 1:] + 1e-6) ** (1 / 3), torch.nan)
    return found


def _mixed(mix: Tensor, level: Tensor) -> Tensor:
    """A channel that is far out must not make the others look so."""
    identity = torch.tensor(np.eye(level.shape[1], dtype=np.float32), device=mix.device)  # TFLite lacks torch.eye
    within, own = level.clamp(-RANGE, RANGE), (mix * identity).sum(dim=-1)
    return mix @ within + own.unsqueeze(-1) * (level - within)


def _given_the_others(values: Tensor, moves: Tensor) -> Tensor:
    """Turns each channel into what the others do not explain of it, with unit variance.

    Two drifting channels correlate by chance, so a correlation counts only as far as it exceeds that.
    """
    spread = values.std(dim=0, correction=0) + 1e-3
    z, count = ((values - values.mean(dim=0)) / spread * moves).double(), independent(values).double()
    correlation = z.T @ z / len(z)
    chance = (1 - correlation.square()).square() * 2 / torch.maximum(count[:, None], count)
    correlation = correlation * (1 - chance / (correlation.square() + 1e-12)).clamp(min=0)
    strengths, axes = torch.linalg.eigh(correlation.fill_diagonal_(1))
    precision = axes / strengths.clamp(min=max(1e-4, -2 * float(strengths.min()))) @ axes.T
    mix = precision / precision.diagonal().unsqueeze(1)
    mix = (mix / ((z @ mix.T).std(dim=0, correction=0) + 1e-2).unsqueeze(1)).float() / spread
    return torch.where(moves.unsqueeze(1) & moves, mix, torch.eye(len(mix)))


def independent(values: Tensor) -> Tensor:
    """How many independent values each series along the first dimension is worth, by its autocorrelation."""
    count = len(values)
    power = torch.fft.rfft(values - values.mean(dim=0), 2 * count, dim=0).abs().square()
    covariance = torch.fft.irfft(power, dim=0)[:count]
    correlation = covariance / (covariance[:1] + 1e-20)
    memory = 2 * (correlation * (correlation > 0).cummin(dim=0).values).sum(dim=0) - 1
    return count / memory.clamp(min=1)
