"""From the picture that a labelling tool showed to the one that is read.

The tool may have ignored the EXIF rotation, and the picture may have been resized since.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from triathlon_ros.errors import BadData
from triathlon_ros.frames.files import PictureSize
from triathlon_ros.frames.frame import Box, same_aspect

# By EXIF orientation: whether a stored picture is mirrored in x and in y, once it is transposed.
MIRRORED = {2: (1, 0), 3: (1, 1), 4: (0, 1), 6: (1, 0), 7: (1, 1), 8: (0, 1)}
OVERHANG = 0.02  # of a side


@dataclass(frozen=True)
class LabelledView:
    path: Path
    picture: PictureSize
    stated: tuple[int, int] | None  # the width and height that the tool saw

    def ignored_exif(self) -> bool | None:
        """None where the size can't tell, as for a picture that is stored upside down."""
        shown, stored = self.picture.shown, self.picture.stored
        if self.stated is None:
            return False
        fits = [self.stated == size for size in (shown, stored)]
        fits = fits if any(fits) else [same_aspect(self.stated, size) for size in (shown, stored)]
        if not any(fits):
            raise BadData(
                '{} is {}x{}, and was labelled at {}x{}; it has been cut or turned since'.format(
                    self.path, *shown, *self.stated
                )
            )
        return self.picture.orientation > 1 and (None if all(fits) else fits[1])

    def scale(self, ignored_exif: bool = False) -> tuple[float, float]:
        width, height = self.stated or self.picture.shown
        if ignored_exif and self.picture.is_transposed:
            width, height = height, width
        return self.picture.read[0] / width, self.picture.read[1] / height

    def box(self, box: Box, ignored_exif: bool) -> Box:
        if not (ignored_exif and self.stated):
            return box.scaled(*self.scale())
        width, height = self.stated
        if max((box.x + box.width) / width, (box.y + box.height) / height) > 1 + OVERHANG:
            raise BadData(
                f'{self.path} was labelled at {width}x{height}, without its EXIF rotation, '
                f'and yet has the box {box}; save it without EXIF, as the boxes fit it'
            )
        if self.picture.is_transposed:
            box, width, height = Box(box.y, box.x, box.height, box.width), height, width
        in_x, in_y = MIRRORED.get(self.picture.orientation, (0, 0))
        x = width - box.x - box.width if in_x else box.x
        y = height - box.y - box.height if in_y else box.y
        return Box(x, y, box.width, box.height).scaled(*self.scale(ignored_exif))
