"""What the compiled loops share: vectors as tuples, pixels, a model's surface, and Gauss-Newton.

numba keeps compiled code for as long as its own file is unchanged. After an edit here, delete
this folder's `__pycache__`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar, cast

import numba
import numpy as np

F = TypeVar('F', bound=Callable)
Vector = tuple[float, float, float]
Motion = tuple[Vector, Vector, Vector, Vector]  # the rows of a rotation, and then a shift
Camera = tuple[float, float, float, int, int]  # focal length, centre, width and height

# Of the points' weight. It keeps a pose still where nothing stops it from sliding or spinning.
DAMPING = 0.003
# Light multiplies colours, so they are compared as logarithms. The tint of black is only noise.
LOGARITHMS = np.log(np.arange(256, dtype=np.float32) + 24)
MASK_SAMPLES = 48


def kernel(function: F) -> F:
    # Not all of fastmath, since NaN stands for evidence that a frame lacks.
    fast = {'contract', 'reassoc', 'arcp', 'nsz', 'afn'}
    compile_ = numba.njit(cache=True, nogil=True, error_model='numpy', fastmath=fast)
    return cast(F, compile_(function))


class Images(NamedTuple):
    """A frame as a camera without distortion sees it. Its border has no depth."""

    camera: Camera
    depth: np.ndarray
    clear: np.ndarray  # the least depth nearby, since depth's edges are a pixel or two off
    color: np.ndarray
    channels: int  # 3, or 1 for a grey picture, or 0 for none
    labels: np.ndarray  # the number of each pixel's instance mask, or 0
    samples: np.ndarray  # for each number, the column and row of MASK_SAMPLES of its pixels
    noise: float  # metres, at a distance of one


class Tables(NamedTuple):
    """An object model, from its centre."""

    diameter: float
    points: np.ndarray  # N x 6, with their normals
    shades: np.ndarray  # N x 3 LOGARITHMS; no rows for a bare mesh
    edges: np.ndarray  # E x 10: a point, the normals on its two sides, and 1 if it is convex
    nearest: np.ndarray
    corner: Vector  # of that grid
    cell: Vector


@kernel
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def plus(a: Vector, b: Vector, times: float) -> Vector:
    return a[0] + times * b[0], a[1] + times * b[1], a[2] + times * b[2]


@kernel
def scaled(a: Vector, times: float) -> Vector:
    return times * a[0], times * a[1], times * a[2]


@kernel
def unit(a: Vector) -> Vector:
    return scaled(a, 1 / math.sqrt(dot(a, a) + 1e-30))


@kernel
def row(table: np.ndarray, index: int, first: int) -> Vector:
    x, y, z = table[index, first], table[index, first + 1], table[index, first + 2]
    return np.float64(x), np.float64(y), np.float64(z)


@kernel
def put(table: np.ndarray, index: int, first: int, values: Vector) -> None:
    table[index, first], table[index, first + 1], table[index, first + 2] = values


@kernel
def motion_at(rotations: np.ndarray, centers: np.ndarray, index: int) -> Motion:
    own = rotations[index]
    return row(own, 0, 0), row(own, 1, 0), row(own, 2, 0), row(centers, index, 0)


@kernel
def store(rotations: np.ndarray, centers: np.ndarray, index: int, pose: Motion) -> None:
    for axis in range(3):
        put(rotations[index], axis, 0, pose[axis])
    put(centers, index, 0, pose[3])


@kernel
def rotated(pose: Motion, vector: Vector) -> Vector:
    return dot(pose[0], vector), dot(pose[1], vector), dot(pose[2], vector)


@kernel
def unrotated(pose: Motion, vector: Vector) -> Vector:
    return plus(plus(scaled(pose[0], vector[0]), pose[1], vector[1]), pose[2], vector[2])


@kernel
def to_camera(pose: Motion, point: Vector) -> Vector:
    return plus(rotated(pose, point), pose[3], 1.0)


@kernel
def to_model(pose: Motion, point: Vector) -> Vector:
    return unrotated(pose, plus(point, pose[3], -1.0))


@kernel
def projected(camera: Camera, point: Vector) -> tuple[float, float]:
    scale = camera[0] / max(point[2], 1e-3)
    return point[0] * scale + camera[1], point[1] * scale + camera[2]


@kernel
def pixel(camera: Camera, u: float, v: float) -> tuple[int, int]:
    """The row and the column. What is out of view falls on the border."""
    down, across = min(max(v + 0.5, 0.0), camera[4] - 1), min(max(u + 0.5, 0.0), camera[3] - 1)
    return min(max(int(down), 0), camera[4] - 1), min(max(int(across), 0), camera[3] - 1)


@kernel
def is_in_view(camera: Camera, u: float, v: float) -> bool:
    return 1 <= u <= camera[3] - 2 and 1 <= v <= camera[4] - 2


@kernel
def lifted(camera: Camera, u: float, v: float, depth: float) -> Vector:
    scale = depth / camera[0]
    return (u - camera[1]) * scale, (v - camera[2]) * scale, np.float64(depth)


@kernel
def shade_at(color: np.ndarray, at: tuple[int, int]) -> Vector:
    red, green, blue = color[at[0], at[1], 0], color[at[0], at[1], 1], color[at[0], at[1], 2]
    return np.float64(LOGARITHMS[red]), np.float64(LOGARITHMS[green]), np.float64(LOGARITHMS[blue])


@kernel
def tolerance_at(noise: float, distance: float, diameter: float) -> float:
    """Metres. Depth's errors grow with the square of the distance, and no mesh is exact either."""
    bias, ripple = 0.0015 * (1 + distance**2), 2 * noise * distance**2
    return min(math.sqrt(bias**2 + ripple**2 + (0.012 * diameter) ** 2), 0.1 * diameter)


@kernel
def within(distance: float) -> float:
    """1 near zero, a half at one, and soon nothing."""
    return 1 / (1 + (distance * distance) ** 2)


@kernel
def offset_from(
    points: np.ndarray, nearest: np.ndarray, corner: Vector, cell: Vector, point: Vector
) -> tuple[Vector, Vector]:
    """From a model's surface to a point in its axes, and the normal there."""
    x = min(max(int((point[0] - corner[0]) / cell[0]), 0), nearest.shape[0] - 1)
    y = min(max(int((point[1] - corner[1]) / cell[1]), 0), nearest.shape[1] - 1)
    z = min(max(int((point[2] - corner[2]) / cell[2]), 0), nearest.shape[2] - 1)
    index = int(nearest[x, y, z])
    offset, normal = plus(point, row(points, index, 0), -1.0), row(points, index, 3)
    along = plus(offset, normal, -dot(offset, normal))
    # Within a cell's width, an offset along the surface only shows the gaps between points.
    return plus(offset, along, -min(cell[0] / math.sqrt(dot(along, along) + 1e-18), 1.0)), normal


@kernel
def pull(sums: np.ndarray, lever: Vector, way: Vector, gap: float, weight: float) -> None:
    """Add to 6 x 7 normal equations that a point is to move by `gap` along `way`."""
    turn = cross(lever, way)
    terms = turn[0], turn[1], turn[2], way[0], way[1], way[2], gap
    for i in range(6):
        for j in range(7):
            sums[i, j] += weight * terms[i] * terms[j]


@kernel
def solve(sums: np.ndarray) -> None:
    """Positive definite equations, in place. The last column becomes the solution."""
    count = len(sums)
    for i in range(count):
        pivot = 1 / (sums[i, i] + 1e-12)
        for j in range(i, count + 1):
            sums[i, j] *= pivot
        for other in range(count):
            if other != i:
                times = sums[other, i]
                for j in range(i, count + 1):
                    sums[other, j] -= times * sums[i, j]


@kernel
def stepped(pose: Motion, sums: np.ndarray, diameter: float) -> Motion:
    """After the step that `sums` ask for, which it clears. Levers are in the camera's axes."""
    damping = DAMPING * (sums[3, 3] + sums[4, 4] + sums[5, 5]) + 1e-9
    for i in range(3):
        sums[i, i] += damping * (diameter / 3) ** 2
        sums[i + 3, i + 3] += damping
    solve(sums)
    x, y, z = sums[0, 6] / 2, sums[1, 6] / 2, sums[2, 6] / 2
    center = plus(pose[3], (sums[3, 6], sums[4, 6], sums[5, 6]), 1.0)
    sums.fill(0)
    k = 2 / (1 + x * x + y * y + z * z)  # Cayley's formula
    first = 1 - k * (y * y + z * z), k * (x * y - z), k * (x * z + y)
    second = k * (x * y + z), 1 - k * (x * x + z * z), k * (y * z - x)
    third = k * (x * z - y), k * (y * z + x), 1 - k * (x * x + y * y)
    return unrotated(pose, first), unrotated(pose, second), unrotated(pose, third), center
