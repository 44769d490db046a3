"""A picture that is named on the command line. One too large for a frame is answered shrunk."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from triathlon_ros.cli import options
from triathlon_ros.datasets.sample import ImageFiles
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.files import MILLIMETRE, picture_size
from triathlon_ros.frames.frame import Box, Intrinsics
from triathlon_ros.tasks.answer import Answer, Detection


def add_depth_and_intrinsics(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('--depth', type=Path, metavar='FILE', help='a 16-bit PNG, aligned to IMAGE')
    add(
        '--depth-unit',
        type=options.between(float, 1e-6, 1),
        default=MILLIMETRE,
        metavar='METRES',
        help='default: 0.001',
    )
    add(
        '--intrinsics',
        type=options.four_numbers,
        metavar='FX,FY,CX,CY',
        help='for a pose or a position',
    )


class PictureFile:
    """The user's boxes and intrinsics, and the answer's boxes, are in the file's own pixels."""

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, picture_size(path)
        (width, height), shown = self._size.read, self._size.shown
        self._x, self._y = width / shown[0], height / shown[1]

    def files(self, depth: Path | None, intrinsics: Intrinsics | None, unit: float) -> ImageFiles:
        scaled = intrinsics and intrinsics.scaled(self._x, self._y)
        return ImageFiles(self._path, depth, scaled, unit, max_side=self._size.max_side)

    def in_frame_pixels(self, box: Box | None) -> Box | None:
        if box is None or not self._size.max_side:
            return box
        width, height = self._size.shown
        if not (0 <= box.x <= width - box.width and 0 <= box.y <= height - box.height):
            raise BadInput(f'the box {box} reaches outside the {width}x{height} image')
        return box.scaled(self._x, self._y).clipped(*self._size.read)

    def in_file_pixels(self, answer: Answer) -> Answer:
        if not answer.detections:
            return answer
        return replace(answer, detections=tuple(map(self._enlarged, answer.detections)))

    def _enlarged(self, found: Detection) -> Detection:
        box = found.box.scaled(1 / self._x, 1 / self._y).clipped(*self._size.shown)
        corners = ((int((x + 0.5) / self._x), int((y + 0.5) / self._y)) for x, y in found.outline)
        return replace(found, box=box, outline=tuple(corners))
