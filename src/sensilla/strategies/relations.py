"""Transfer by relations: which classes are alike, and which channels go together."""

from torch import Tensor
from torch.nn import functional

from sensilla.objectives import Objective
from sensilla.objectives.model import Member
from sensilla.strategies import STRATEGIES, Weight
from sensilla.training.strategy import Desk, Strategy

SHARPNESS = 3.0


@STRATEGIES.register("relations", supports=("gradient",))
class Relations(Strategy):
    """Keeps a model's relations among classes and among channels while it is fine-tuned.

    Classes with alike weights in its head share soft labels (Tzeng et al., 2015), and the likeness of the channels'
    weights in its first layer is held in place.
    """

    needs, tasks = ("from",), ("classify",)

    def __init__(self, classes: Weight = 1.0, channels: Weight = 100.0) -> None:
        self.classes, self.channels = classes, channels

    def begin(self, member: Member, desk: Desk) -> None:
        head = member.head.weight.detach()
        self.soft_labels = (SHARPNESS * _likeness(head - head.mean(dim=0)).fill_diagonal_(1)).softmax(dim=1)
        self.first = next(own for name, own in member.named_parameters() if own.ndim > 1 and "mixing" not in name)
        self.among_channels = _likeness(self.first.detach().transpose(0, 1))

    def loss(self, member: Member, objective: Objective, scaled: Tensor, targets: Tensor) -> Tensor:
        raw, moved = member(scaled), _likeness(self.first.transpose(0, 1)) - self.among_channels
        soft = functional.cross_entropy(raw / 2, self.soft_labels[targets])
        return objective.loss(raw, targets) + self.classes * soft + self.channels * moved.square().mean()


def _likeness(weights: Tensor) -> Tensor:
    """The cosine between each two rows."""
    rows = functional.normalize(weights.flatten(1), eps=1e-4)
    return (rows @ rows.T).float()
