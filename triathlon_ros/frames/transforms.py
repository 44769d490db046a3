"""Rotations and rigid transforms, which take object coordinates to the camera's optical frame."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from triathlon_ros.frames.frame import Point

Quaternion = tuple[float, float, float, float]  # x y z w


@dataclass(frozen=True, eq=False)
class RigidTransform:
    """A pose, or the transform from one coordinate frame to another."""

    rotation: np.ndarray
    translation: np.ndarray

    @classmethod
    def of(
        cls, orientation: Quaternion = (0, 0, 0, 1), origin: Point = (0, 0, 0)
    ) -> RigidTransform:
        return cls(from_quaternion(orientation), np.array(origin, float))

    @classmethod
    def of_matrix(cls, matrix: np.ndarray) -> RigidTransform:
        return cls(matrix[:3, :3], matrix[:3, 3])

    @property
    def matrix(self) -> np.ndarray:
        return np.vstack([np.column_stack([self.rotation, self.translation]), (0, 0, 0, 1)])

    def inverse(self) -> RigidTransform:
        return RigidTransform(self.rotation.T, -self.translation @ self.rotation)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return points @ self.rotation.T + self.translation

    def after(self, first: RigidTransform) -> RigidTransform:
        return RigidTransform(self.rotation @ first.rotation, self(first.translation))

    def moved(self, point: Point) -> Point:
        x, y, z = self(np.array(point)).tolist()
        return x, y, z

    def pointed(self, direction: Point) -> Point:
        x, y, z = (self.rotation @ direction).tolist()
        return x, y, z

    def turned(self, orientation: Quaternion) -> Quaternion:
        return to_quaternion(self.rotation @ from_quaternion(orientation))


def about_axis(axis: np.ndarray | tuple[float, float, float], angle: float) -> np.ndarray:
    direction = _unit(np.asarray(axis, float))
    return from_quaternion(np.append(direction * math.sin(angle / 2), math.cos(angle / 2)))


@cache
def random_rotations(count: int) -> np.ndarray:
    """The same ones in every call."""
    return np.stack([*map(from_quaternion, np.random.default_rng(0).normal(size=(count, 4)))])


def nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrix)
    return left @ np.diag([1, 1, np.sign(np.linalg.det(left @ right))]) @ right


def from_two_columns(values: np.ndarray) -> np.ndarray:
    """The continuous 6D form of Zhou et al., 2019: two columns, made orthonormal."""
    first = _unit(values[:3])
    second = _unit(values[3:] - (first @ values[3:]) * first)
    return nearest_rotation(np.stack([first, second, np.cross(first, second)], axis=1))


def from_quaternion(quaternion: np.ndarray | Quaternion) -> np.ndarray:
    x, y, z, w = _unit(np.asarray(quaternion, float))
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + 2 * w * cross + 2 * cross @ cross


def to_quaternion(rotation: np.ndarray) -> Quaternion:
    """Unit, with w >= 0."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotation
    # This matrix is 4 q q^T. Its largest row is the accurate one, even at 180 degrees.
    outer = np.array(
        [
            [1 + xx - yy - zz, xy + yx, xz + zx, zy - yz],
            [xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx],
            [xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy],
            [zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz],
        ]
    )
    row = _unit(outer[np.argmax(outer.diagonal())])
    x, y, z, w = (row if row[3] >= 0 else -row).tolist()
    return x, y, z, w


def angle_between(rotation: np.ndarray, others: np.ndarray) -> float:
    """Radians to the nearest of one or several other rotations."""
    trace = np.max((rotation * others).sum(axis=(-2, -1)))
    return math.acos(min(max((trace - 1) / 2, -1), 1))


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of vectors that lie along the first axis, which is several times as quick."""
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


def length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(dot(vectors, vectors))


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / max(float(np.linalg.norm(vector)), 1e-12)
