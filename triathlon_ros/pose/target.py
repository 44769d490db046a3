"""An object model as the pose pipeline seeks it, with the tables that are derived at load."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary, WeakValueDictionary

import cv2
import numpy as np

from triathlon_ros.pose.drawing import blank_drawing
from triathlon_ros.pose.kernels import LOGARITHMS, Tables
from triathlon_ros.pose.proposals import GOLDEN_ANGLE, templates_of
from triathlon_ros.tasks.object_model import LEVELS, RINGS, ObjectModel, Symmetry
from triathlon_ros.tasks.task import Task

SPINS = 72  # steps about a free axis, where poses are only compared
VIEWS = 160
SIZES, STRETCHES = (0.87, 1.14, 1.35), (0.76, 1.26)
# One flat colour that is paler than this is a CAD program's, and says nothing of the real part.
MIN_SATURATION = 0.45


def even_ways(count: int) -> np.ndarray:
    z, angles = 1 - (2 * np.arange(count) + 1) / count, GOLDEN_ANGLE * np.arange(count)
    return np.column_stack([np.sqrt(1 - z * z) * f(angles) for f in (np.cos, np.sin)] + [z])


WAYS = even_ways(VIEWS)  # along which the templates look


@dataclass(frozen=True, eq=False)
class Target:
    label: str
    model: ObjectModel
    symmetry: Symmetry

    @cached_property
    def alike(self) -> np.ndarray | None:
        """The rotations that give the same pose; None for every rotation."""
        return None if self.symmetry.is_any_turn else self.symmetry.rotations(SPINS)

    @cached_property
    def has_colors(self) -> bool:
        colors = self.model.colors
        if not colors.size or np.ptp(colors, axis=0).max() > 2:
            return bool(colors.size)
        return bool(np.ptp(colors[0]) > MIN_SATURATION * colors[0].max())

    @cached_property
    def tables(self) -> Tables:
        model, points = self.model, np.ascontiguousarray(self.model.planes.T)
        shades = LOGARITHMS[model.colors[: len(points) * self.has_colors]]
        corner, cell = (tuple(each.tolist()) for each in model.grid)
        nearest = np.require(model.nearest, requirements=['C', 'W'])
        return Tables(
            model.diameter, points, shades, _edges(points[: model.seen]), nearest, corner, cell
        )

    @cached_property
    def resized(self) -> list[Resized]:
        """Its shape in other sizes, and longer or shorter in one side. A pose must beat these."""
        sides = 1 + np.multiply.outer(np.subtract(STRETCHES, 1), np.eye(3)).reshape(-1, 3)
        scales = np.vstack([np.outer(SIZES, np.ones(3)), sides]).astype(np.float32)
        return [
            Resized(self.label, self.model.scaled(each), self.symmetry, self.tables, each)
            for each in scales
        ]

    @cached_property
    def templates(self) -> tuple[np.ndarray, np.ndarray]:
        return templates_of(self.tables, WAYS, blank_drawing().depth)

    @cached_property
    def voting(self) -> tuple[np.ndarray, np.ndarray]:
        """Its shells as words, and its pivots."""
        shells, pivots = (
            np.require(e, requirements=['C', 'W', 'A'])
            for e in (self.model.shells, self.model.pivots)
        )
        return shells.reshape(RINGS, LEVELS, -1).view(np.int64), pivots


@dataclass(frozen=True, eq=False)
class Resized(Target):
    """Only to be fitted. Its tables are the original's, stretched along the model's axes."""

    original: Tables
    scale: np.ndarray

    @property
    def is_even(self) -> bool:
        return not np.ptp(self.scale)

    @cached_property
    def tables(self) -> Tables:
        tables, scale = self.original, self.scale
        points, edges = tables.points.copy(), tables.edges.copy()
        points[:, :3] *= scale
        edges[:, :3] *= scale
        for normals in points[:, 3:], edges[:, 3:6], edges[:, 6:9]:
            normals /= scale
            normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        corner, cell = (
            tuple(np.multiply(each, scale).tolist()) for each in (tables.corner, tables.cell)
        )
        diameter = self.model.diameter
        return Tables(diameter, points, tables.shades, edges, tables.nearest, corner, cell)


_TARGETS: WeakKeyDictionary[Task, dict[str, Target]] = WeakKeyDictionary()
# A task that gains a view of one model keeps the tables of its others.
_IN_USE: WeakValueDictionary[tuple[str, ObjectModel, Symmetry], Target] = WeakValueDictionary()


def targets_of(task: Task) -> dict[str, Target]:
    """By label. They are made once."""
    if task not in _TARGETS:
        symmetries = task.info.symmetries
        keys = [(n, model, symmetries.get(n, Symmetry())) for n, model in task.surfaces.items()]
        _TARGETS[task] = {key[0]: _IN_USE.setdefault(key, Target(*key)) for key in keys}
    return _TARGETS[task]


def _edges(points: np.ndarray) -> np.ndarray:
    """Between each point and the neighbour whose normal differs most. Any may be on an outline."""
    places, normals = np.ascontiguousarray(points[:, :3]), points[:, 3:]
    # FLANN's exact k-d tree, since SciPy is slow to import.
    near = cv2.flann.Index(places, {'algorithm': 4}).knnSearch(places, 7, params={'checks': -1})[0]
    near = near.astype(np.intp)
    cosines = np.einsum('ni,nki->nk', normals, normals[near])
    cosines[cosines < -0.5] = 1  # the other side of a thin wall
    own = np.flatnonzero(cosines.min(axis=1) < 0.9998)
    own = np.random.default_rng(0).permutation(own)
    other, cosine = near[own, cosines[own].argmin(axis=1)], cosines[own].min(axis=1)
    first, second, step = normals[own], normals[other], places[other] - places[own]
    a, b = (np.einsum('ni,ni->n', each, step) for each in (first, second))
    # A sharp edge lies where the two faces meet.
    along = second - cosine[:, None] * first
    reach = np.linalg.norm(step, axis=1) / np.sqrt(1 - cosine**2)
    sharp = along * (b / (1 - cosine**2)).clip(-reach, reach)[:, None]
    place = places[own] + np.where(cosine[:, None] < math.cos(0.5), sharp, step / 2)
    return np.column_stack([place, first, second, b > a]).astype(np.float32)
