"""What every reader gives: a `Dataset` of `Sample`s. They hold paths; pixels are read on use."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import msgspec
import numpy as np

from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.frames.files import (
    MILLIMETRE,
    picture_size,
    read_bytes,
    read_color,
    read_depth,
    read_mask,
)
from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.intrinsics import box_metres
from triathlon_ros.tasks.object_model import Symmetry

if TYPE_CHECKING:
    from triathlon_ros.rendering.mesh import Mesh

# Where a scene is one video of one object, a group is a stretch of it, not all of it.
FRAMES_A_GROUP = 20
SIZED_SAMPLES = 2000
NAMES_SHOWN = 3
ORIGINS = ('labelled', 'photos', 'meshes', 'takes')


@dataclass(frozen=True)
class Dataset:
    path: Path
    train: list[Sample]
    test: list[Sample]
    symmetries: dict[str, Symmetry] = field(default_factory=dict)  # by label
    # Where there are several official splits: the groups that each holds out for testing.
    trials: tuple[frozenset[str], ...] = ()
    origin: str = 'labelled'  # one of ORIGINS; a recipe can tell them apart
    # How it was understood, for the user to check.
    remarks: list[str] = field(default_factory=list)
    # The names of files and labels that gave no sample, by the reason.
    left_out: dict[str, list[str]] = field(default_factory=dict)
    meshes: dict[str, Path] = field(default_factory=dict)  # by label, in millimetres
    models: dict[str, Model] = field(default_factory=dict)  # by label, of a folder of meshes
    # What a list of data sets says: where they are from, their terms, and its labels' real sizes.
    provenance: str = ''
    terms: str = ''
    sizes: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def samples(self) -> list[Sample]:
        return self.train + self.test

    def with_each_split(self, change: Callable[[list[Sample]], Iterable[Sample]]) -> Dataset:
        return replace(self, train=[*change(self.train)], test=[*change(self.test)])

    def mesh_of(self, label: str) -> Mesh | None:
        if label in self.meshes:
            return read_mesh(self.meshes[label], MILLIMETRE)
        return self.models[label].mesh if label in self.models else None

    def leave_out(self, what: str, name: object) -> None:
        self.left_out.setdefault(what, []).append(str(name))

    def notes(self) -> Iterator[str]:
        """What every command that reads a data set prints."""
        yield from self.remarks
        for what, names in self.left_out.items():
            first, more = [*dict.fromkeys(names)][:NAMES_SHOWN], len({*names}) > NAMES_SHOWN
            yield f'left out {len(names)} {what}: {", ".join(first)}{", ..." * more}'

    def digest(self) -> str:
        """Of the samples and how they are split. It is the same in every trial and any folder."""
        listed = sorted(
            msgspec.json.encode(
                [s.label, s.group, s.box, Path(str(s.source)).name, '' if self.trials else split]
            )
            for split, samples in (('train', self.train), ('test', self.test))
            for s in samples
        )
        held_out = msgspec.json.encode([sorted(groups) for groups in self.trials])
        return digest_of(*listed, held_out)

    def in_trial(self, number: int) -> Dataset:
        if not 1 <= number <= max(len(self.trials), 1):
            raise BadData(f'{self.path} has no trial {number}, only {max(len(self.trials), 1)}')
        if not self.trials:
            return self
        held_out = self.trials[number - 1]
        train = [sample for sample in self.samples if sample.group not in held_out]
        test = [sample for sample in self.samples if sample.group in held_out]
        return replace(self, train=train, test=test)


@dataclass(frozen=True, eq=False)
class Sample:
    source: FrameSource
    label: str  # empty for an unknown thing or place, and where all `things` are asked for
    group: str  # samples too alike to stand on both sides of a split
    box: Box | None = None  # None: the whole image
    rotation: np.ndarray | None = None  # object to camera
    mask: Path | Callable[[], np.ndarray] | None = None  # the object's silhouette
    things: tuple[Thing, ...] = ()  # every labelled one in the frame, where that is known
    translation: np.ndarray | None = None  # the object's own origin from the camera, in metres
    as_recorded: Sample | None = None  # of a take's picture: its whole frame, box and intrinsics
    part: Part | None = None

    @property
    def labels(self) -> list[str]:
        """Once for each thing that it teaches."""
        return [self.label] if self.label else [t.label for t in self.things if not t.is_crowd]

    def box_in(self, frame: Frame) -> Box:
        """In whole pixels and inside the image, as a caller of the services would send it."""
        box = (self.box or frame.whole).clipped(*frame.size)
        if box.width < 1 or box.height < 1:
            raise BadData(f'{self.source}: the box {self.box} lies outside the image')
        return box

    def silhouette(self, frame: Frame) -> np.ndarray | None:
        if callable(self.mask):
            return self.mask()
        mask = read_mask(self.mask) if self.mask else None
        if mask is not None and (mask.shape != frame.color.shape[:2] or not mask.any()):
            raise BadData(f'{self.mask} is empty, or not the size of {self.source}')
        return mask


@dataclass(frozen=True)
class Thing:
    """A labelled box in a frame."""

    label: str
    box: Box
    is_crowd: bool = False  # many of them, not told apart


@dataclass(frozen=True)
class Part:
    """One of several data sets that are read as one."""

    name: str
    repeat: float = 1.0  # how often an epoch shows each sample
    is_auxiliary: bool = False  # nothing of it is held out, and depth learns no label from it


@dataclass(frozen=True, eq=False)
class Model:
    """A mesh file that has been read and checked."""

    file: Path
    unit: float  # in metres
    extents: np.ndarray
    is_painted: bool
    held: Mesh | None  # None where there are too many to keep in memory

    @property
    def mesh(self) -> Mesh:
        return self.held or read_mesh(self.file, self.unit)


class FrameSource(Protocol):
    """Where a frame is stored. It is hashable, and `str` names it for the user."""

    @property
    def has_depth(self) -> bool: ...

    def load(self, with_depth: bool = True) -> Frame: ...

    def digest(self, with_depth: bool = True) -> str:
        """Of the content, whatever its files are called and wherever they are."""

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class ImageFiles:
    color: Path
    depth: Path | None = None
    intrinsics: Intrinsics | None = None
    depth_unit: float = MILLIMETRE
    same_size: bool = False  # where the layout promises it
    max_side: int | None = None  # to shrink colour to; boxes and intrinsics fit the result

    @property
    def has_depth(self) -> bool:
        return self.depth is not None

    def load(self, with_depth: bool = True) -> Frame:
        color = read_color(self.color, self.max_side)
        depth = read_depth(self.depth, self.depth_unit) if self.depth and with_depth else None
        try:
            if self.same_size and depth is not None and depth.shape != color.shape[:2]:
                raise BadInput('their sizes differ')
            return Frame(color, depth, self.intrinsics)
        except BadInput as error:
            raise BadInput(f'{self.color} and {self.depth} do not match: {error}') from None

    def digest(self, with_depth: bool = True) -> str:
        depth = read_bytes(self.depth) if self.depth and with_depth else None
        return digest_of(read_bytes(self.color), depth)

    def __str__(self) -> str:
        return str(self.color)


@dataclass(frozen=True, eq=False)
class InMemory:
    frame: Frame
    name: str = 'a frame in memory'

    @property
    def has_depth(self) -> bool:
        return self.frame.depth is not None

    def load(self, with_depth: bool = True) -> Frame:
        return self.frame

    def digest(self, with_depth: bool = True) -> str:
        return digest_of(self.frame.color, self.frame.depth if with_depth else None)

    def __str__(self) -> str:
        return self.name


def digest_of(*parts: bytes | np.ndarray | None) -> str:
    whole = hashlib.sha256()
    for part in parts:
        if part is not None:
            whole.update(part if isinstance(part, bytes) else part.tobytes())
    return whole.hexdigest()


def read_mesh(file: Path, unit: float) -> Mesh:
    # On use: trimesh is slow to import, and every command imports this module.
    from triathlon_ros.rendering.mesh import Mesh
    from triathlon_ros.rendering.mesh_files import read_shape

    return Mesh(read_shape(file)[0], unit)


def unboxed(labels: Iterable[str], picture: Path) -> tuple[Thing, ...]:
    """Things that may be anywhere in a picture, with no box: to find one there is no mistake."""
    whole = Box(0, 0, *picture_size(picture).shown)
    return tuple(Thing(label, whole, is_crowd=True) for label in sorted(labels))


def box_sizes(samples: Sequence[Sample]) -> dict[str, tuple[float, float]]:
    """By label, the least and greatest metres of a box's longer side, where poses tell them."""
    sizes: dict[str, list[float]] = defaultdict(list)
    for sample in samples[:: len(samples) // SIZED_SAMPLES + 1]:
        if sample.translation is None or sample.box is None:
            continue
        if intrinsics := sample.source.load(with_depth=False).intrinsics:
            metres = box_metres(sample.box, intrinsics, float(sample.translation[2]))
            sizes[sample.label].append(round(metres, 4))
    return {label: (min(each), max(each)) for label, each in sizes.items()}


def checked_frames(
    samples: Iterable[Sample], with_depth: bool
) -> Iterator[tuple[FrameSource, Frame]]:
    """Decode every file once, so that a bad one is named now and not an hour into training."""
    source, frame = None, None
    for sample in samples:
        if with_depth and not sample.source.has_depth:
            raise BadData(f'{sample.source} has no depth; use the modality rgb')
        if frame is None or sample.source != source:
            source, frame = sample.source, sample.source.load(with_depth)
            yield source, frame
        sample.box_in(frame)
        sample.silhouette(frame)
        for thing in () if sample.label else sample.things:
            replace(sample, box=thing.box).box_in(frame)


def check_samples(samples: Iterable[Sample], with_depth: bool) -> None:
    for _ in checked_frames(samples, with_depth):
        pass
