"""NYU Depth V2 as its authors publish it, with the benchmark's ten scene classes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from triathlon_ros.datasets.sample import Dataset, InMemory, Sample
from triathlon_ros.errors import BadData
from triathlon_ros.frames.frame import Frame

FRAMES, SPLITS = 'nyu_depth_v2_labeled.mat', 'splits.mat'
LAYOUT = f'NYUv2: {FRAMES} and {SPLITS}'
KINDS: tuple[str, ...] = ('scene',)
CLASSES = (
    *('bedroom', 'kitchen', 'living_room', 'bathroom', 'dining_room'),
    *('office', 'home_office', 'classroom', 'bookstore'),
)


@dataclass(frozen=True)
class MatFrame:
    path: Path
    index: int
    has_depth: bool = True

    def load(self, with_depth: bool = True) -> Frame:
        # MATLAB stores columns first, so every array comes transposed.
        with _opened(self.path) as file:
            color = np.ascontiguousarray(file['images'][self.index].T)
            depth = np.ascontiguousarray(file['depths'][self.index].T) if with_depth else None
        return Frame(color, depth)

    def digest(self, with_depth: bool = True) -> str:
        return InMemory(self.load(with_depth)).digest()

    def __str__(self) -> str:
        return f'{self.path} frame {self.index + 1}'


def matches(folder: Path) -> bool:
    return (folder / FRAMES).exists()


def read(folder: Path) -> Dataset:
    path = folder / FRAMES
    with _opened(path) as file:
        types, rooms = _strings(file, 'sceneTypes'), _strings(file, 'scenes')
        counts = {len(types), len(rooms), len(file['images']), len(file['depths'])}
    if len(counts) > 1:
        raise BadData(f'{path} has unequal numbers of images, depths and scenes')
    samples = [
        Sample(MatFrame(path, index), kind if kind in CLASSES else 'other', room)
        for index, (kind, room) in enumerate(zip(types, rooms, strict=True))
    ]
    train, test = _splits(folder / SPLITS, len(samples))
    dataset = Dataset(folder, [samples[i] for i in train], [samples[i] for i in test])
    for index in sorted({*range(len(samples))} - {*train, *test}):
        dataset.leave_out('frames in neither split', samples[index].source)
    return dataset


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path) as file:
            yield file
    except (OSError, KeyError) as error:
        raise BadData(f'{path} is corrupt or truncated ({error})') from None


def _strings(file: Any, name: str) -> list[str]:
    """A cell array holds references to arrays of character codes."""
    return [''.join(map(chr, np.ravel(file[cell]))) for cell in file[name][()].ravel()]


def _splits(path: Path, count: int) -> list[list[int]]:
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
