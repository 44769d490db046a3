"""LineMOD as Hinterstoisser et al. published it: full frames, with a pose and no box."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from triathlon_ros.datasets.folders import count_unused
from triathlon_ros.datasets.sample import FRAMES_A_GROUP, Dataset, ImageFiles, Sample
from triathlon_ros.errors import BadData
from triathlon_ros.frames.frame import Box, Intrinsics
from triathlon_ros.frames.transforms import nearest_rotation

LAYOUT = 'LineMOD: OBJECT/data/colorN.jpg, depthN.dpt, rotN.rot and traN.tra'
KINDS: tuple[str, ...] = ('pose',)
COLORS = '*/data/color*.jpg'
CAMERA = Intrinsics(572.4114, 573.57043, 325.2611, 242.04899)
# The box is the window that the benchmark's crops have, in metres around the object.
WINDOW = 0.2
CENTIMETRE = 0.01
TEST_EVERY = 5
MIN_GROUPS = 5


def matches(folder: Path) -> bool:
    return any(folder.glob(COLORS))


def read(folder: Path) -> Dataset:
    return read_frames(folder, (COLORS, '*/data/depth*.dpt'), _sample)


def read_frames(
    folder: Path, patterns: Sequence[str], sample: Callable[[Path, int, str], Sample]
) -> Dataset:
    """The thesis's split: of each object's frames, 4, 9, 14 and so on are for testing.

    A frame is listed if any of `patterns` finds a file of it, so that a lost one is noticed.
    """
    frames = {
        (path.parent, int(digits[0]))
        for pattern in patterns
        for path in folder.glob(pattern)
        if (digits := re.findall(r'\d+', path.name))
    }
    counts = Counter(place for place, _ in frames)
    dataset = Dataset(folder, [], [])
    for place, number in sorted(frames):
        # A short video needs shorter stretches, or none could be spared for validation.
        stretch = min(FRAMES_A_GROUP, math.ceil(counts[place] / MIN_GROUPS))
        group = f'{place.relative_to(folder)}/{number // stretch}'
        is_test = number % TEST_EVERY == TEST_EVERY - 1
        (dataset.test if is_test else dataset.train).append(sample(place, number, group))
    count_unused(dataset, folder, (*folder.rglob('*.rot'), *folder.rglob('*.tra')))
    return dataset


def read_rotation(path: Path) -> np.ndarray:
    matrix = _read_numbers(path, 9).reshape(3, 3)
    if not np.allclose(matrix, rotation := nearest_rotation(matrix), atol=0.05):
        raise BadData(f'{path} does not hold a rotation')
    return rotation


def _sample(folder: Path, number: int, group: str) -> Sample:
    center = _read_numbers(folder / f'tra{number}.tra', 3) * CENTIMETRE
    if center[2] <= 0:
        raise BadData(f'{folder}/tra{number}.tra puts the object behind the camera')
    u, v, _ = (CAMERA.matrix() @ center / center[2]).tolist()
    side = WINDOW * CAMERA.fx / float(center[2])
    return Sample(
        ImageFiles(
            folder / f'color{number}.jpg', folder / f'depth{number}.dpt', CAMERA, same_size=True
        ),
        folder.parent.name,
        group,
        Box(u, v, 1, 1).resized(side, side),
        read_rotation(folder / f'rot{number}.rot'),
        translation=center,
    )


def _read_numbers(path: Path, count: int) -> np.ndarray:
    """They follow a header line."""
    try:
        values = np.array(path.read_text().partition('\n')[2].split(), float)
        return np.asarray_chkfinite(values).reshape(count)
    except FileNotFoundError:
        raise BadData(f'{path} is missing') from None
    except ValueError:
        raise BadData(f'{path} should hold a header line and {count} numbers') from None
