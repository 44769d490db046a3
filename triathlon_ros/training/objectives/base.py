"""How a kind of task is taught. The rest of the trainer knows a kind only through this."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor, nn

from triathlon_ros.tasks.symmetry import Symmetry
from triathlon_ros.tasks.task import Calibration
from triathlon_ros.training.examples import Examples
from triathlon_ros.training.network import Readout
from triathlon_ros.training.recipe import Recipe

Truth = dict[str, Tensor]


class Objective(ABC):
    examples: type[Examples] = Examples
    readout: type[Readout] = Readout

    def __init__(
        self, labels: Sequence[str], recipe: Recipe, symmetries: dict[str, Symmetry]
    ) -> None:
        self.labels, self.recipe = len(labels), recipe

    @abstractmethod
    def loss(self, outputs: Tensor, truth: Truth) -> Tensor: ...

    @abstractmethod
    def accuracy(self, outputs: Tensor, truth: Truth) -> float:
        """In percent."""

    @abstractmethod
    def misfit(self, outputs: Tensor, truth: Truth) -> float:
        """Two streams are weighed so that this is least."""

    @abstractmethod
    def calibrate(self, outputs: Tensor, truth: Truth) -> Calibration: ...

    def shortfall(self, outputs: Tensor, truth: Truth) -> list[float]:
        """The figures that int8 may hardly raise."""
        return [100 - self.accuracy(outputs, truth)]

    def confusions(self, outputs: Tensor, truth: Truth) -> list[tuple[int, int, int]] | None:
        """The true label, the given one and how often, commonest first."""
        return None

    def init_head(self, head: nn.Module) -> None:
        """Set where a new head starts."""
        return
