"""The task's own copy of every weight."""

from torch import Tensor, nn

from triathlon_ros.methods._base import AdaptedConv
from triathlon_ros.tasks.backbone import Conv


class Method(AdaptedConv):
    def __init__(self, conv: Conv, base: Tensor) -> None:
        super().__init__(conv, base)
        self.weight = nn.Parameter(base.clone())

    def kernel(self) -> Tensor:
        return self.weight

    def edits(self) -> dict[str, Tensor]:
        return {'weight': self.weight}

    def start_from(self, edits: dict[str, Tensor]) -> None:
        self.weight.data = edits['weight']
