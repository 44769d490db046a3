"""The three data sets of the RGB-D Triathlon, as their authors publish them."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from triathlon_ros.datasets.folders import count_unused, pictures_below
from triathlon_ros.datasets.sample import FRAMES_A_GROUP, Dataset, ImageFiles, InMemory, Sample
from triathlon_ros.errors import BadData
from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.transforms import nearest_rotation

# NYU Depth V2, with the benchmark's ten scene classes: these, and 'other'.
NYU_FRAMES, NYU_SPLITS = 'nyu_depth_v2_labeled.mat', 'splits.mat'
NYU = f'NYUv2: {NYU_FRAMES} and {NYU_SPLITS}'
NYU_CLASSES = (
    *('bedroom', 'kitchen', 'living_room', 'bathroom', 'dining_room'),
    *('office', 'home_office', 'classroom', 'bookstore'),
)

# The Washington RGB-D Object Dataset's evaluation crops, with its ten official splits.
WASHINGTON = 'Washington: CATEGORY/CATEGORY_N/*_crop.png, and testinstance_ids.txt'
WASHINGTON_COLOR, WASHINGTON_DEPTH = '_crop.png', '_depthcrop.png'
TRIALS = 'testinstance_ids.txt'
LEVELS = ('*/*', '*/*/*')  # given the folder that the archive unpacks to, or the one above it

# LineMOD by Hinterstoisser et al.: full frames, with a pose and no box.
LINEMOD = 'LineMOD: OBJECT/data/colorN.jpg, depthN.dpt, rotN.rot and traN.tra'
LINEMOD_COLORS = '*/data/color*.jpg'
LINEMOD_CAMERA = Intrinsics(572.4114, 573.57043, 325.2611, 242.04899)
WINDOW = 0.2  # metres around the object that a crop shows, and so a full frame's box
CENTIMETRE = 0.01
TEST_EVERY = 5
MIN_GROUPS = 5

# Wohlhart and Lepetit's 64x64 crops of LineMOD, which the benchmark's pose task uses.
CROPS = 'LineMOD crops: OBJECT/real_NNNN_img.png, real_NNNN_dpt.png and rotN.rot'
CROP_COLORS = '*/real_*_img.png'
# Where each crop was cut is lost, so it counts as seen along the optical axis, from a metre.
CROP_CAMERA = Intrinsics(64 / WINDOW, 64 / WINDOW, 31.5, 31.5)


def is_nyu(folder: Path) -> bool:
    return (folder / NYU_FRAMES).exists()


def read_nyu(folder: Path) -> Dataset:
    path = folder / NYU_FRAMES
    with _opened_mat(path) as file:
        types, rooms = _strings(file, 'sceneTypes'), _strings(file, 'scenes')
        counts = {len(types), len(rooms), len(file['images']), len(file['depths'])}
    if len(counts) > 1:
        raise BadData(f'{path} has unequal numbers of images, depths and scenes')
    samples = [
        Sample(_MatFrame(path, index), kind if kind in NYU_CLASSES else 'other', room)
        for index, (kind, room) in enumerate(zip(types, rooms, strict=True))
    ]
    train, test = _nyu_splits(folder / NYU_SPLITS, len(samples))
    dataset = Dataset(folder, [samples[i] for i in train], [samples[i] for i in test])
    for index in sorted({*range(len(samples))} - {*train, *test}):
        dataset.leave_out('frames in neither split', samples[index].source)
    return dataset


@dataclass(frozen=True)
class _MatFrame:
    path: Path
    index: int
    has_depth: bool = True

    def load(self, with_depth: bool = True) -> Frame:
        # MATLAB stores columns first, so every array comes transposed.
        with _opened_mat(self.path) as file:
            color = np.ascontiguousarray(file['images'][self.index].T)
            depth = np.ascontiguousarray(file['depths'][self.index].T) if with_depth else None
        return Frame(color, depth)

    def digest(self, with_depth: bool = True) -> str:
        return InMemory(self.load(with_depth)).digest()

    def __str__(self) -> str:
        return f'{self.path} frame {self.index + 1}'


@contextmanager
def _opened_mat(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path) as file:
            yield file
    except (OSError, KeyError) as error:
        raise BadData(f'{path} is corrupt or truncated ({error})') from None


def _strings(file: Any, name: str) -> list[str]:
    """A cell array holds references to arrays of character codes."""
    return [''.join(map(chr, np.ravel(file[cell]))) for cell in file[name][()].ravel()]


def _nyu_splits(path: Path, count: int) -> list[list[int]]:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    if not path.exists():
        raise BadData(f'{path} is missing; it is a separate download from the data set')
    try:
        file = loadmat(path)
        splits = [file[name].ravel().astype(int) for name in ('trainNdxs', 'testNdxs')]
    except (OSError, KeyError, ValueError, IndexError, TypeError, MatReadError) as error:
        raise BadData(f'{path} is corrupt or truncated ({error})') from None
    if not all(1 <= number <= count for split in splits for number in split):
        raise BadData(f'{path} should number the frames from 1 to {count}')
    if len(shared := np.intersect1d(*splits)):
        raise BadData(f'{path} has frame {shared[0]} in both splits')
    return [(split - 1).tolist() for split in splits]


def is_washington(folder: Path) -> bool:
    """Without the list of trials, only if it has depth and no ordinary photo."""

    def has(ending: str) -> bool:
        return any(any(folder.glob(f'{level}/*{ending}')) for level in LEVELS)

    only_crops = (picture.name.endswith('crop.png') for picture in pictures_below(folder))
    if not has(WASHINGTON_COLOR):
        return False
    return bool(_trials_file(folder) or (has(WASHINGTON_DEPTH) and all(only_crops)))


def read_washington(folder: Path) -> Dataset:
    # Listed from both files of a pair, so that the loss of either is noticed.
    stems = {
        str(path).removesuffix(ending)
        for ending in (WASHINGTON_COLOR, WASHINGTON_DEPTH)
        for level in LEVELS
        for path in folder.glob(f'{level}/*{ending}')
    }
    samples = []
    for stem in sorted(stems):
        color, depth = Path(stem + WASHINGTON_COLOR), Path(stem + WASHINGTON_DEPTH)
        files, instance = ImageFiles(color, depth, same_size=True), color.parent
        samples.append(Sample(files, instance.parent.name, instance.name))
    dataset = Dataset(folder, samples, [], trials=_trials(folder, {s.label for s in samples}))
    count_unused(dataset, folder, [folder / TRIALS])
    return dataset


def _trials_file(folder: Path) -> Path | None:
    return next(filter(Path.exists, (folder / TRIALS, folder.resolve().parent / TRIALS)), None)


def _trials(folder: Path, categories: set[str]) -> tuple[frozenset[str], ...]:
    if (file := _trials_file(folder)) is None:
        raise BadData(
            f"{folder / TRIALS} is missing; it is a separate download from the data set's page"
        )
    parts = re.split(r'\*+\s*trial\s+\d+\s*\*+', file.read_text('utf-8-sig'))[1:]
    if not parts:
        raise BadData(f'{file} has no heading such as "****** trial 1 ******"')
    for number, part in enumerate(parts, 1):
        if absent := categories - {instance.rpartition('_')[0] for instance in part.split()}:
            raise BadData(f'{file} is incomplete: trial {number} holds out no {min(absent)}')
    return tuple(frozenset(part.split()) for part in parts)


def is_linemod(folder: Path) -> bool:
    return any(folder.glob(LINEMOD_COLORS))


def read_linemod(folder: Path) -> Dataset:
    return _split_frames(folder, (LINEMOD_COLORS, '*/data/depth*.dpt'), _full_frame)


def is_linemod_crops(folder: Path) -> bool:
    return any(folder.glob(CROP_COLORS))


def read_linemod_crops(folder: Path) -> Dataset:
    return _split_frames(folder, (CROP_COLORS, '*/real_*_dpt.png'), _crop)


def _split_frames(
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


def _full_frame(folder: Path, number: int, group: str) -> Sample:
    center = _read_numbers(folder / f'tra{number}.tra', 3) * CENTIMETRE
    if center[2] <= 0:
        raise BadData(f'{folder}/tra{number}.tra puts the object behind the camera')
    u, v, _ = (LINEMOD_CAMERA.matrix() @ center / center[2]).tolist()
    side = WINDOW * LINEMOD_CAMERA.fx / float(center[2])
    color, depth = folder / f'color{number}.jpg', folder / f'depth{number}.dpt'
    return Sample(
        ImageFiles(color, depth, LINEMOD_CAMERA, same_size=True),
        folder.parent.name,
        group,
        Box(u, v, 1, 1).resized(side, side),
        _read_rotation(folder / f'rot{number}.rot'),
        translation=center,
    )


def _crop(folder: Path, number: int, group: str) -> Sample:
    color, depth = (folder / f'real_{number:04d}_{part}.png' for part in ('img', 'dpt'))
    return Sample(
        ImageFiles(color, depth, CROP_CAMERA, same_size=True),
        folder.name,
        group,
        rotation=_read_rotation(folder / f'rot{number}.rot'),
    )


def _read_rotation(path: Path) -> np.ndarray:
    matrix = _read_numbers(path, 9).reshape(3, 3)
    if not np.allclose(matrix, rotation := nearest_rotation(matrix), atol=0.05):
        raise BadData(f'{path} does not hold a rotation')
    return rotation


def _read_numbers(path: Path, count: int) -> np.ndarray:
    """They follow a header line."""
    try:
        values = np.array(path.read_text().partition('\n')[2].split(), float)
        return np.asarray_chkfinite(values).reshape(count)
    except FileNotFoundError:
        raise BadData(f'{path} is missing') from None
    except ValueError:
        raise BadData(f'{path} should hold a header line and {count} numbers') from None
