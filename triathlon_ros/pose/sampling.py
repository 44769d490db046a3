"""From a mesh or a scan to the object model that a task keeps."""

from __future__ import annotations

import math
from dataclasses import fields, replace
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.random import default_rng
from scipy import ndimage
from scipy.spatial import cKDTree

from triathlon_ros.frames.transforms import length
from triathlon_ros.pose.hypotheses import Poses, frames_along
from triathlon_ros.pose.symmetry import SymmetrySearch, TaughtSurface, twins_of
from triathlon_ros.scheduler import shared
from triathlon_ros.tasks.object_model import (
    CELL,
    EVENLY_SPREAD,
    LEVELS_BELOW,
    MARGIN,
    PIVOTS,
    SHELLS_SHAPE,
    SMOOTHING,
    SPINS,
    ObjectModel,
)

if TYPE_CHECKING:  # trimesh is slow to import, and a scan needs none.
    from triathlon_ros.rendering.mesh import Mesh

DRAWN, COMPARED, POINTS = 80_000, 30_000, 8000
SPECK = 0.01  # of the area
GRID_CELLS = 170_000
# Of the diameter: how far colours are blurred, so that a pose a little off still looks right.
BLUR = 0.011


def surface_of(mesh: Mesh) -> ObjectModel:
    points, normals, colors = mesh.sample(DRAWN, default_rng(0))
    is_part, is_corner = _without_specks(points, mesh.vertices)
    points, normals, colors = points[is_part], normals[is_part], colors[is_part]
    vertices, whole = mesh.vertices[is_corner], np.hstack([points, normals])
    is_outside, normals = outside(points - (vertices.min(0) + vertices.max(0)) / 2, normals)
    points, normals, colors = points[is_outside], normals[is_outside], colors[is_outside]
    kept, diameter = _spread_first(points[:POINTS]), _diameter(vertices)
    if mesh.is_painted:
        colors = _around(points, normals, colors, kept, BLUR * diameter, 32)
    colors = colors[: len(kept) * mesh.is_painted]
    surface = _model(points[kept] - mesh.origin, normals[kept], colors, diameter)
    whole[:, :3] -= mesh.origin + surface.center
    planes = np.ascontiguousarray(whole.T, np.float32)
    search = SymmetrySearch(surface, planes[:, is_outside][:, :COMPARED], planes)
    symmetry = search.symmetry()
    twins = np.concatenate([surface.twins, search.near_misses]).astype(np.float32)
    parts = {part.name: getattr(surface, part.name) for part in fields(surface)}
    return replace(TaughtSurface(**parts, symmetry=symmetry), twins=twins)


def scanned_model(
    points: np.ndarray, normals: np.ndarray, colors: np.ndarray, guessed: int
) -> ObjectModel:
    """From points in random order, but for the last ones, which are guessed."""
    seen = len(points) - guessed
    order = np.append(_spread_first(points[:seen]), np.arange(seen, len(points)))
    model = _model(points[order], normals[order], colors[order], _diameter(points))
    return replace(model, guessed=guessed)


def _model(
    points: np.ndarray, normals: np.ndarray, colors: np.ndarray, diameter: float
) -> ObjectModel:
    pivots = _around(points, normals, normals, np.arange(PIVOTS), SMOOTHING * diameter, 400)
    surface = ObjectModel(
        points=points.astype(np.float32),
        normals=normals.astype(np.float32),
        colors=colors.round().astype(np.uint8),
        diameter=diameter,
        nearest=_nearest(points, diameter),
        twins=np.empty(0),
        pivots=(pivots / np.linalg.norm(pivots, axis=1, keepdims=True)).astype(np.float32),
        shells=np.empty(0),
    )
    twins, shells = shared(lambda make: make(surface), (twins_of, shells_of))
    return replace(surface, twins=twins.astype(np.float32), shells=shells)


def shells_of(surface: ObjectModel) -> np.ndarray:
    """The table for a surface that has all else."""
    ring, level, spin = np.indices(SHELLS_SHAPE[:3]).reshape(3, -1)
    step = 2 * math.pi / SPINS
    radius, height = (ring + 0.5) * CELL, (level + 0.5 - LEVELS_BELOW) * CELL
    cells = np.array([radius * np.cos(spin * step), radius * np.sin(spin * step), height], 'f4')
    pivots = Poses(frames_along(surface.pivots), surface.planes[:3, :PIVOTS].T)
    # Further out, an error in the normal or the spin moves a point more.
    thickness = surface.diameter * (0.028 + 0.04 * length(cells))
    is_on = [
        length(surface.offsets(pivots[i : i + 8].to_view(cells * surface.diameter))[0]) < thickness
        for i in range(0, PIVOTS, 8)
    ]
    return np.packbits(np.concatenate(is_on).T, axis=1).reshape(SHELLS_SHAPE)


def _without_specks(points: np.ndarray, vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of each are of the thing itself, and not of a crumb that lies apart from it."""
    low, middle, high = np.quantile(points[:POINTS], (SPECK, 0.5, 1 - SPECK), axis=0)
    side = np.linalg.norm(high - low) / 12
    drawn, corners = (
        tuple((((each - middle) / side).clip(-30, 30) + 30).astype(int).T)
        for each in (points, vertices)
    )
    is_filled = np.zeros((61,) * 3, bool)
    is_filled[drawn] = True
    pieces = ndimage.label(ndimage.maximum_filter(is_filled, 3))[0]
    is_large = np.bincount(pieces[drawn]) > SPECK * len(points)
    return is_large[pieces[drawn]], is_large[pieces[corners]]


def _spread_first(points: np.ndarray) -> np.ndarray:
    """An order in which each of the first points is the furthest from those before."""
    planes, gaps, first = np.array(points.T, 'f4', order='C'), np.full(len(points), np.inf), [0]
    while len(first) < min(EVENLY_SPREAD, len(points)):
        gaps = np.minimum(gaps, np.square(planes - planes[:, first[-1], None]).sum(axis=0))
        first.append(int(gaps.argmax()))
    return np.append(first, np.setdiff1d(np.arange(len(points)), first))


def _diameter(vertices: np.ndarray) -> float:
    """Among the vertices that reach furthest in some direction."""
    directions = default_rng(0).normal(size=(300, 3)).astype(np.float32)
    ends = vertices[[pick(vertices @ d) for d in directions for pick in (np.argmin, np.argmax)]]
    return float(np.linalg.norm(ends[:, None] - ends, axis=2).max())


def _around(
    points: np.ndarray,
    normals: np.ndarray,
    values: np.ndarray,
    at: np.ndarray,
    radius: float,
    most: int,
) -> np.ndarray:
    """The mean of `values` near each of the points `at`, on its own side of a thin wall."""
    distances, near = cKDTree(points).query(points[at], min(most, len(points)))
    weights = (distances <= radius) & (np.einsum('pki,pi->pk', normals[near], normals[at]) > 0.6)
    return np.einsum('pk,pki->pi', weights / weights.sum(axis=1, keepdims=True), values[near])


def _nearest(points: np.ndarray, diameter: float) -> np.ndarray:
    low, sides = points.min(axis=0) - MARGIN * diameter, np.ptp(points, axis=0)
    sides = sides + 2 * MARGIN * diameter
    shape = (sides / (math.prod(sides) / GRID_CELLS) ** (1 / 3)).astype(int)
    cell = sides / shape
    # Far from the surface a tree is slow, and a point of the nearest filled cell is as good.
    owners = np.full(shape, -1)
    owners[tuple(((points - low) / cell).astype(int).T)] = np.arange(len(points))
    cells_away, filled = ndimage.distance_transform_edt(owners < 0, return_indices=True)
    nearest, is_near = owners[tuple(filled)], cells_away < 3
    nearest[is_near] = cKDTree(points).query((np.argwhere(is_near) + 0.5) * cell + low)[1]
    return nearest.astype(np.uint16)


# Which points of a mesh a camera can see, and from which side.
#
# Exported faces wind either way, and an assembly has faces inside it.

VIEWS, PIXELS = 30, 96


def outside(points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each of these dense points shows from somewhere, and the normals turned that way."""
    scaled = (points / np.linalg.norm(points, axis=1).max() * (PIXELS / 2 - 1)).astype(np.float32)
    directions = default_rng(0).normal(size=(VIEWS, 3))
    front, back = np.zeros((2, len(points)))
    for axes in frames_along(directions / np.linalg.norm(directions, axis=1, keepdims=True)):
        x, y, z = axes.T.astype(np.float32) @ scaled.T
        pixels = (y + PIXELS / 2).astype(int) * PIXELS + (x + PIXELS / 2).astype(int)
        facing = normals @ axes[:, 2]
        for side in (1, -1):
            top = np.full(PIXELS**2, -PIXELS, np.float32)
            np.maximum.at(top, pixels, side * z)
            # A pixel that by chance has no point of the near side is no window.
            closed = cv2.morphologyEx(top.reshape(PIXELS, -1), cv2.MORPH_CLOSE, np.ones((2, 2)))
            shows = side * z > np.maximum(top, closed.ravel())[pixels] - 1
            front += shows * (side * facing - 0.3).clip(min=0)
            back += shows * (-side * facing - 0.3).clip(min=0)
    # A sheet or a thin wall shows from both sides. Its points then face either way, by turns.
    is_two_sided = np.minimum(front, back) > 0.5 * np.maximum(front, back)
    is_flipped = np.where(is_two_sided, np.arange(len(points)) % 2, back > front)
    return front + back > 0, np.where(is_flipped[:, None], -normals, normals)
