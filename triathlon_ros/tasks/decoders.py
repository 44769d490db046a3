"""What a stream may end in, in place of the average over its last map. Engines run any of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from triathlon_ros.tasks import mask_head, pyramid
from triathlon_ros.tasks.backbone import STAGES, Conv


@dataclass(frozen=True, eq=False)
class Decoder:
    """It gives a row of features for each location: map by map, and row by row."""

    prefix: str  # of its tensors
    convs: tuple[Conv, ...]
    maps: Callable[..., list]  # as `pyramid.level_maps`
    stages: int  # it reads this many of the last
    strides: tuple[int, ...]  # of its maps
    image_channels: int

    @property
    def features(self) -> int:
        return self.convs[-1].outputs

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            f'{conv.name}.{part}': shape
            for conv in self.convs
            for part, shape in (('weight', conv.shape), ('bias', (conv.outputs,)))
        }

    def stage_shapes(self, size: tuple[int, int]) -> list[tuple[int, int, int]]:
        """Channels, rows and columns of what it reads, for an input of this width and height."""
        return [(channels, *_grid(size, stride)) for channels, stride in STAGES[-self.stages :]]

    def locations(self, size: tuple[int, int]) -> int:
        return sum(rows * columns for rows, columns in (_grid(size, s) for s in self.strides))


def _grid(size: tuple[int, int], stride: int) -> tuple[int, int]:
    return -(-size[1] // stride), -(-size[0] // stride)


PYRAMID = Decoder(pyramid.PREFIX, pyramid.CONVS, pyramid.level_maps, 3, pyramid.STRIDES, 3)
MASKS = Decoder(mask_head.PREFIX, mask_head.CONVS, mask_head.maps, 4, (mask_head.STRIDE,), 6)
DECODERS = (PYRAMID, MASKS)
