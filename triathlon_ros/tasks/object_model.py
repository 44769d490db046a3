"""What a task keeps of a mesh: points on it, tables for a quick search, and its symmetry."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import cv2
import numpy as np

from triathlon_ros.frames.frame import Intrinsics, Point
from triathlon_ros.frames.intrinsics import project
from triathlon_ros.frames.transforms import (
    Quaternion,
    RigidTransform,
    about_axis,
    angle_between,
    dot,
    from_quaternion,
    length,
    random_rotations,
)
from triathlon_ros.tasks.folding import Tensors, below

# Of the diameter: how far the grid of nearest points reaches beyond the mesh's bounds.
MARGIN = 0.08
ASPECTS = 300
EVENLY_SPREAD = 1200  # of the first points; the others lie at random


@dataclass(frozen=True, eq=False)
class ObjectModel:
    """In the mesh's own frame, in metres. Any first few of the points are evenly spread too."""

    points: np.ndarray
    normals: np.ndarray  # outwards
    colors: np.ndarray  # RGB bytes; no rows for a bare mesh
    diameter: float
    nearest: np.ndarray  # for each cell of a grid around the points, the index of the nearest
    twins: np.ndarray  # the turns about `center` that nearly keep its shape, the identity first
    pivots: np.ndarray  # the smoothed normals of the first points, which proposals turn about
    shells: np.ndarray  # bits: where the surface lies, as seen from each pivot
    # Of a scan: its last points, which close the sides that were never seen.
    guessed: int = field(default=0, kw_only=True)

    @property
    def seen(self) -> int:
        return len(self.points) - self.guessed

    @cached_property
    def center(self) -> np.ndarray:
        """Every symmetry leaves it where it is."""
        return self.points.mean(axis=0, dtype=float)

    @cached_property
    def bounds(self) -> tuple[Point, Point]:
        """The middle and the sides of the box around it."""
        low, high = self.points.min(axis=0), self.points.max(axis=0)
        return tuple(((low + high) / 2).tolist()), tuple((high - low).tolist())

    @cached_property
    def extremes(self) -> np.ndarray:
        """The points that reach furthest in some direction. They do for a box around it."""
        rotations = random_rotations(ASPECTS)
        reaches = (np.einsum('ij,jn->in', each, self.planes[:3]) for each in rotations)
        return self.points[np.unique([[each.argmin(1), each.argmax(1)] for each in reaches])]

    @cached_property
    def planes(self) -> np.ndarray:
        """6 x N: the points from `center`, and their normals."""
        return np.array(np.hstack([self.points - self.center, self.normals]).T, 'f4', order='C')

    @cached_property
    def spread(self) -> np.ndarray:
        """L, such that a turn R moves the points by |RL - L| in the root mean square."""
        points = self.planes[:3].astype(float)
        variances, axes = np.linalg.eigh(np.einsum('in,jn->ij', points, points) / len(self.points))
        return axes * np.sqrt(variances.clip(min=0))

    @cached_property
    def grid(self) -> tuple[np.ndarray, np.ndarray]:
        """The corner of `nearest`, from `center`, and the sides of a cell."""
        low = self.planes[:3].min(axis=1) - MARGIN * self.diameter
        high = self.planes[:3].max(axis=1) + MARGIN * self.diameter
        return low, ((high - low) / self.nearest.shape).astype(np.float32)

    def scaled(self, factor: float | np.ndarray) -> ObjectModel:
        """With a factor for each axis, only its points and its diameter hold."""
        growth = float(
            np.linalg.norm(factor * np.array(self.bounds[1])) / math.hypot(*self.bounds[1])
        )
        return replace(self, points=self.points * factor, diameter=self.diameter * growth)

    def nearest_to(self, points: np.ndarray) -> np.ndarray:
        """The index of the nearest point to each of 3 x ... points, given from `center`."""
        cells = np.zeros(points.shape[1:], np.int32)
        for along, low, side, count in zip(points, *self.grid, self.nearest.shape, strict=True):
            cells *= count
            cells += ((along - low) / side).clip(0, count - 1).astype(np.int32)
        return self.nearest.take(cells).astype(np.intp)

    def offsets(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From the surface to each of 3 x ... points; the normal there; and its point's index."""
        index = self.nearest_to(points)
        found = self.planes.take(index, axis=1)
        offset, normal = points - found[:3], found[3:]
        across = normal * dot(offset, normal)
        along = offset - across
        # Within a cell's width, an offset along the surface only shows the gaps between points.
        excess = 1 - self.grid[1].max() / (length(along) + np.float32(1e-9))
        return across + along * excess.clip(min=0), normal, index


def shades_of(colors: np.ndarray) -> np.ndarray:
    """3 x N: brightness, and two axes of tint that light and shadow leave alone."""
    red, green, blue = colors.T.astype(np.float32) + 24  # The tint of black is only noise.
    total = red + green + blue
    return np.stack([0.25 * np.log(total), (red - green) / total, (green - blue) / total])


def cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    pairs = (1, 2), (2, 0), (0, 1)
    return np.stack([first[i] * second[j] - first[j] * second[i] for i, j in pairs])


PIVOTS, SPINS = 320, 32
SMOOTHING = 0.1  # of the diameter: how far around a pivot or an anchor its normal is taken
# Cells around a pivot: away from its normal, and along it. Their side is a share of the diameter.
RINGS, LEVELS, LEVELS_BELOW, CELL = 14, 20, 13, 0.045
SHELLS_SHAPE = (RINGS, LEVELS, SPINS, PIVOTS // 8)


# A task's surfaces, as the tensors of its file.


def surface_tensors(
    surfaces: Mapping[str, ObjectModel], labels: Sequence[str]
) -> dict[str, np.ndarray]:
    return {
        f'surface.{labels.index(label)}.{part.name}': np.atleast_1d(getattr(surface, part.name))
        for label, surface in surfaces.items()
        for part in fields(ObjectModel)
        if part.name != 'guessed' or surface.guessed
    }


def surfaces_from(tensors: Tensors, labels: Sequence[str]) -> dict[str, ObjectModel]:
    found = {label: below(f'surface.{number}', tensors) for number, label in enumerate(labels)}
    return {label: _surface(label, parts) for label, parts in found.items() if parts}


def _surface(label: str, parts: Tensors) -> ObjectModel:
    parts = {'guessed': np.zeros(1, np.int64), **parts}
    if parts.keys() != {part.name for part in fields(ObjectModel)}:
        raise ValueError(f"the surface of '{label}' has other parts than it should")
    count = len(parts['points'])
    layout = {
        'points': ((max(count, PIVOTS), 3), np.float32),
        'normals': ((count, 3), np.float32),
        'colors': ((count * bool(parts['colors'].size), 3), np.uint8),
        'diameter': ((1,), np.float64),
        'nearest': ((*parts['nearest'].shape, 1, 1, 1)[:3], np.uint16),
        'twins': ((max(len(parts['twins']), 1), 3, 3), np.float32),
        'pivots': ((PIVOTS, 3), np.float32),
        'shells': (SHELLS_SHAPE, np.uint8),
        'guessed': ((1,), np.int64),
    }
    for name, (shape, dtype) in layout.items():
        if (parts[name].shape, parts[name].dtype) != (shape, dtype):
            raise ValueError(f"the {name} of '{label}' should be {dtype.__name__} of shape {shape}")
    diameter, guessed = parts.pop('diameter').item(), parts.pop('guessed').item()
    if parts['nearest'].max() >= count or diameter <= 0 or not 0 <= guessed <= count - PIVOTS:
        raise ValueError(f"the surface of '{label}' does not hold together")
    return ObjectModel(diameter=diameter, guessed=guessed, **parts)


# The outline of a surface at a pose, to draw.

# Of the mask that is traced. The points lie about two of its pixels apart.
SIDE, GAP = 160, 7


def outline(
    surface: ObjectModel, rotation: np.ndarray, origin: Point | np.ndarray, intrinsics: Intrinsics
) -> list[np.ndarray]:
    """Closed polygons, each N x 2 whole pixels, as `cv2.polylines` takes them."""
    points = np.einsum('ij,nj->ni', rotation, surface.points) + origin
    pixels = project(intrinsics, points[points[:, 2] > 1e-3])
    if len(pixels) < 3:
        return []
    scale = SIDE / max(np.ptp(pixels, axis=0).max(), 1)
    corner = pixels.min(axis=0) - GAP / scale
    columns, rows = np.rint((pixels - corner) * scale).astype(int).T
    mask = np.zeros((SIDE + 2 * GAP + 1,) * 2, np.uint8)
    mask[rows, columns] = 1
    closed = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((GAP, GAP), np.uint8))
    contours, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    smooth = (cv2.approxPolyDP(contour, 1.0, closed=True)[:, 0] for contour in contours)
    return [np.rint(each / scale + corner).astype(np.int32) for each in smooth if len(each) > 2]


# Turns that leave an object looking the same.

# A free axis is sampled every 2 degrees, so an error about it is at most 1.
AXIS_STEPS = 180
PARALLEL = math.cos(math.radians(5))

Vector = tuple[float, float, float]


@dataclass(frozen=True)
class Symmetry:
    """In the object's own coordinates, in metres. Task files of release 0.4 lack the last two."""

    turns: tuple[Quaternion, ...] = ()
    axes: tuple[Vector, ...] = ()  # any turn about these
    translations: tuple[Vector, ...] = ()  # the shift that follows each turn
    offsets: tuple[Vector, ...] = ()  # a point on each axis

    @property
    def is_any_turn(self) -> bool:
        """As for a ball: turns about two different axes add up to every rotation."""
        turns = [np.eye(3), *map(from_quaternion, self.turns)]
        axes = [turn @ axis / np.linalg.norm(axis) for turn in turns for axis in self.axes]
        return any(abs(axis @ axes[0]) < PARALLEL for axis in axes)

    def error(self, estimate: np.ndarray, truth: np.ndarray) -> float:
        """Radians from `estimate` to the nearest rotation that looks like `truth`."""
        return 0.0 if self.is_any_turn else angle_between(estimate, truth @ self.rotations())

    def still_point(self, near: np.ndarray) -> np.ndarray:
        """The point nearest to this one that all of it leaves in place."""
        motions = [*zip(map(from_quaternion, self.turns), self.translations, strict=False)]
        for axis, offset in zip(self.axes, self.offsets, strict=False):
            half_turn = about_axis(axis, math.pi)
            motions.append((half_turn, offset - half_turn @ offset))
        if not motions:
            return near
        rows = np.vstack([np.eye(3) - turn for turn, _ in motions])
        moves = np.concatenate([turn @ near + shift - near for turn, shift in motions])
        return near + np.linalg.lstsq(rows, moves, rcond=0.1)[0]

    def motions(self, steps: int) -> list[RigidTransform]:
        """As `rotations`, with their shifts."""
        still = RigidTransform.of()
        shifts = self.translations or np.zeros((len(self.turns), 3))
        offsets = self.offsets or np.zeros((len(self.axes), 3))
        turns, spins = [still], [still]
        for turn, shift in zip(self.turns, np.asarray(shifts), strict=True):
            turns.append(RigidTransform(from_quaternion(turn), shift))
        for axis, offset in zip(self.axes, np.asarray(offsets), strict=True):
            for step in range(1, steps):
                spin = about_axis(axis, 2 * math.pi * step / steps)
                spins.append(RigidTransform(spin, offset - spin @ offset))
        return [spin.after(turn) for turn in turns for spin in spins]

    def rotations(self, steps: int = AXIS_STEPS) -> np.ndarray:
        """Every S, the identity first, for which R S looks like R; unless it `is_any_turn`."""
        turns = [np.eye(3), *map(from_quaternion, self.turns)]
        spins = [np.eye(3)] + [
            about_axis(axis, 2 * math.pi * step / steps)
            for axis in self.axes
            for step in range(1, steps)
        ]
        return np.stack([spin @ turn for turn in turns for spin in spins])
