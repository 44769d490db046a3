"""From a mesh to the surface that a task keeps."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.random import default_rng
from scipy import ndimage
from scipy.spatial import cKDTree

from triathlon_ros.geometry.surface import EVENLY_SPREAD, MARGIN, Surface
from triathlon_ros.geometry.voting import PIVOTS, SMOOTHING, shells_of
from triathlon_ros.rendering.mesh import Mesh
from triathlon_ros.teaching.outside import outside
from triathlon_ros.teaching.symmetries import twins_of

DRAWN, POINTS = 80_000, 8000
GRID_CELLS = 170_000
# Of the diameter: how far colours are blurred, so that a pose a little off still looks right.
BLUR = 0.011


def surface_of(mesh: Mesh) -> Surface:
    points, normals, colors = mesh.sample(DRAWN, default_rng(0))
    is_outside, normals = outside(points, normals)
    points, normals, colors = points[is_outside], normals[is_outside], colors[is_outside]
    kept, diameter = _spread_first(points[:POINTS]), _diameter(mesh.vertices)
    if mesh.is_painted:
        colors = _around(points, normals, colors, kept, BLUR * diameter, 32)
    pivots = _around(points[:POINTS], normals, normals, kept[:PIVOTS], SMOOTHING * diameter, 400)
    surface = Surface(
        points=(points[kept] - mesh.origin).astype(np.float32),
        normals=normals[kept].astype(np.float32),
        colors=colors[: len(kept) * mesh.is_painted].round().astype(np.uint8),
        diameter=diameter,
        nearest=_nearest(points[kept], diameter),
        twins=np.empty(0),
        pivots=(pivots / np.linalg.norm(pivots, axis=1, keepdims=True)).astype(np.float32),
        shells=np.empty(0),
    )
    return replace(surface, twins=twins_of(surface).astype(np.float32), shells=shells_of(surface))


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
