"""Save a camera's frames as one more take in a folder of photos."""

from __future__ import annotations

import itertools
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from triathlon_ros.atomic import replacing
from triathlon_ros.datasets import photo_folders
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.blank import is_blank
from triathlon_ros.frames.crop import depth_inside
from triathlon_ros.frames.files import MILLIMETRE
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.tables import keyword

THUMBNAIL = (24, 18)
# Grey levels between thumbnails. Sensor noise is below it, and a small step of the camera above.
MIN_CHANGE = 5.0
JPEG_QUALITY = 95


class Take:
    """Its folder appears with the first frame that is saved."""

    def __init__(self, photos: Path, label: str, box: Box | None = None) -> None:
        label = label.strip()
        is_reserved = (
            label.startswith(photo_folders.CLUTTER) or keyword(label) in photo_folders.SPLITS
        )
        if not label or is_reserved or '/' in label or not label.isprintable():
            raise BadInput(f"{label!r} can't be a label: it must do as a folder's name of its own")
        photos = photos / 'train' if (photos / 'train').is_dir() else photos
        same = (each for each in photos.glob('*') if keyword(each.name) == keyword(label))
        self.label_folder, self._box = next(same, photos / label), box
        self.folder: Path | None = None
        self.counts: Counter[str] = Counter(saved=0)
        # Earlier takes count too: a frame in two takes could end up on both sides of validation.
        earlier = photo_folders.pairs_below(self.label_folder) if self.label_folder.is_dir() else ()
        self._seen = [_thumbnail(files.load(with_depth=False).color) for files in earlier]

    def add(self, frame: Frame) -> None:
        box = frame.checked_box(self._box).clipped(*frame.size)
        color = frame.color[
            int(box.y) : int(box.y + box.height), int(box.x) : int(box.x + box.width)
        ]
        thumbnail = _thumbnail(color)
        if is_blank(frame):
            self.counts['blank'] += 1
        elif any(np.abs(thumbnail - other).mean() < MIN_CHANGE for other in reversed(self._seen)):
            self.counts['near-duplicate'] += 1
        else:
            self._save(color, None if frame.depth is None else depth_inside(frame, box))
            self._seen.append(thumbnail)
            self.counts['saved'] += 1

    def _save(self, color: np.ndarray, depth: np.ndarray | None) -> None:
        if self.folder is None:
            names = (self.label_folder / f'take_{number:03d}' for number in itertools.count(1))
            self.folder = next(name for name in names if not name.exists())
            self.folder.mkdir(parents=True)
        stem = self.folder / f'{self.counts["saved"] + 1:04d}'
        # Both are written before either gets its name, so that Ctrl-C leaves whole pairs.
        with replacing(stem.with_suffix('.jpg')) as color_file:
            Image.fromarray(color).save(color_file, 'JPEG', quality=JPEG_QUALITY)
            if depth is not None:
                depth = cv2.resize(depth, color.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
                with replacing(Path(f'{stem}_depth.png')) as depth_file:
                    Image.fromarray(np.rint(depth / MILLIMETRE).astype(np.uint16)).save(
                        depth_file, 'PNG'
                    )


def _thumbnail(color: np.ndarray) -> np.ndarray:
    """Less its mean, since a change of exposure makes no new view."""
    small = cv2.resize(color, THUMBNAIL, interpolation=cv2.INTER_AREA).astype(np.float32)
    return small - small.mean()
