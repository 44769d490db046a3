"""Draw an object model at a pose: which of its points and edges a camera would see."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from triathlon_ros.pose.kernels import (
    Motion,
    Tables,
    Vector,
    dot,
    kernel,
    plus,
    put,
    rotated,
    row,
    scaled,
    to_camera,
    to_model,
    unit,
)

# The depth buffer's side, and its cells across a diameter. DRAWN points leave no holes in it.
SIDE, CELLS, DRAWN = 64, 40, 6000
EMPTY = 1e3
MAX_EDGES = 320
CREASE = 0.8  # the cosine between two faces, below which their edge may show in a picture


class Drawing(NamedTuple):
    """Room to draw in, used again for each pose."""

    depth: np.ndarray
    is_marked: np.ndarray  # the cells that have an edge
    points: np.ndarray  # the indices of those that show
    # In the model's axes, a point; in the picture, its outward normal; and 1 on the outline.
    edges: np.ndarray


def blank_drawing() -> Drawing:
    depth, is_marked = np.empty((SIDE, SIDE), np.float32), np.empty((SIDE, SIDE), bool)
    return Drawing(depth, is_marked, np.empty(DRAWN, np.int64), np.empty((MAX_EDGES, 6)))


@kernel
def place_of(center: Vector, diameter: float, point: Vector) -> tuple[float, float]:
    """In the depth buffer of a model whose centre is there."""
    scale, depth = CELLS / diameter, center[2] / max(point[2], 1e-3)
    x, y = point[0] * depth - center[0], point[1] * depth - center[1]
    return x * scale + SIDE / 2, y * scale + SIDE / 2


@kernel
def cell_at(x: float, y: float) -> tuple[int, int]:
    return min(max(int(y), 0), SIDE - 2), min(max(int(x), 0), SIDE - 2)


@kernel
def drawn_at(depth: np.ndarray, center: Vector, diameter: float, point: Vector) -> float:
    """The model's depth along the ray through a point, or EMPTY."""
    x, y = place_of(center, diameter, point)
    return depth[cell_at(x, y)]


@kernel
def draw_depth(points: np.ndarray, diameter: float, pose: Motion, depth: np.ndarray) -> None:
    eye = to_model(pose, (0.0, 0.0, 0.0))
    depth.fill(EMPTY)
    for index in range(min(len(points), DRAWN)):
        own = row(points, index, 0)
        if dot(plus(eye, own, -1.0), row(points, index, 3)) > 0:
            point = to_camera(pose, own)
            x, y = place_of(pose[3], diameter, point)
            down, across = cell_at(x - 0.5, y - 0.5)
            for i in range(2):
                for j in range(2):
                    depth[down + i, across + j] = min(depth[down + i, across + j], point[2])


@kernel
def draw(model: Tables, pose: Motion, count: int, drawing: Drawing) -> tuple[int, int]:
    """How many of its first `count` points show, and how many edges: one a cell at most."""
    points, edges, diameter = model.points, model.edges, model.diameter
    depth, is_marked, shown, shown_edges = drawing
    eye, point_count, edge_count = to_model(pose, (0.0, 0.0, 0.0)), 0, 0
    draw_depth(points, diameter, pose, depth)
    for index in range(min(count, len(points))):
        own = row(points, index, 0)
        facing = dot(unit(plus(eye, own, -1.0)), row(points, index, 3))
        if facing > 0.1:
            point, slope = to_camera(pose, own), min(math.sqrt(max(1 / facing**2 - 1, 0.0)), 4)
            if point[2] - drawn_at(depth, pose[3], diameter, point) < diameter * (slope + 0.6) / 25:
                shown[point_count] = index
                point_count += 1

    is_marked.fill(False)
    for index in range(len(edges)):
        own, first, second = row(edges, index, 0), row(edges, index, 3), row(edges, index, 6)
        to_eye = plus(eye, own, -1.0)
        a, b = dot(first, to_eye), dot(second, to_eye)
        is_contour = a * b < 0 and edges[index, 9] > 0
        if not (is_contour or (min(a, b) > 0 and dot(first, second) < CREASE)):
            continue
        point = to_camera(pose, own)
        x, y = place_of(pose[3], diameter, point)
        if is_marked[cell_at(x, y)]:
            continue
        # The normal of the plane through the edge and the eye.
        nx, ny, _ = rotated(pose, scaled(plus(scaled(second, a), first, -b), a - b))
        nx, ny, _ = unit((nx, ny, 0.0))
        is_outline = is_contour and depth[cell_at(x + 2 * nx, y + 2 * ny)] == EMPTY
        if is_outline or point[2] - depth[cell_at(x, y)] < 0.07 * diameter:
            is_marked[cell_at(x, y)] = True
            put(shown_edges, edge_count, 0, own)
            put(shown_edges, edge_count, 3, (nx, ny, 1.0 * is_outline))
            edge_count += 1
            if edge_count == MAX_EDGES:
                break
    return point_count, edge_count
