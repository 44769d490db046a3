"""Tell boxes that reach past their picture from boxes that are not in COCO's format at all."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from triathlon_ros.datasets.labelled_view import OVERHANG, LabelledView
from triathlon_ros.errors import BadData
from triathlon_ros.frames.frame import Box

# Of a file's boxes: so many outside are more than slips, if another format would fit them all.
SUSPECT_SHARE = 0.1
# Fewer boxes may all fit as centres, or mostly lie outside, by chance.
SUSPECT_COUNT = 5


def overhanging(file: Path, boxes: Sequence[tuple[LabelledView, Box]]) -> list[Path]:
    """The picture of each box that reaches well past it. Another box format is refused."""
    if not boxes:
        return []
    pixels = np.array([[(box.x, box.y), (box.width, box.height)] for _, box in boxes])
    sizes = np.array([view.stated or view.picture.shown for view, _ in boxes])
    first, second = pixels[:, 0] / sizes, pixels[:, 1] / sizes

    def fit(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return np.asarray(((start >= -OVERHANG) & (start <= end) & (end <= 1 + OVERHANG)).all(1))

    outside = np.flatnonzero(~fit(first, first + second)).tolist()
    share, are_many = len(outside) / len(boxes), len(outside) >= SUSPECT_COUNT
    if 0 < pixels.max() <= 1 + OVERHANG:
        form = "in shares of the picture's size"
    elif share >= SUSPECT_SHARE and fit(first, second).all():
        form = 'given by two corners'
    elif share >= SUSPECT_SHARE and are_many and fit(first - second / 2, first + second / 2).all():
        form = 'given by their centres'
    elif share > 0.5 and are_many:
        form = 'for larger pictures'
    else:
        return [boxes[index][0].path for index in outside]
    view, box = boxes[outside[0] if outside else 0]
    raise BadData(
        f'the boxes of {file} seem to be {form}, such as {box} in {view.path.name}; '
        'a COCO box is left, top, width and height, in pixels'
    )
