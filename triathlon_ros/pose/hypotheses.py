"""Many pose hypotheses of one object model, handled at once.

Products are stacks of small matrices, since a large one would wake BLAS threads.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from triathlon_ros.tasks.object_model import ObjectModel

# Of the diameter. Poses whose points are nearer than this on average count as one, as in ADD.
SAME_POSE = 0.1


@dataclass(frozen=True, eq=False)
class Poses:
    rotations: np.ndarray  # H x 3 x 3, from the surface's axes to the view's
    centers: np.ndarray  # H x 3: where the surface's centre is

    def __len__(self) -> int:
        return len(self.centers)

    def __getitem__(self, which: np.ndarray | slice | list[int]) -> Poses:
        return Poses(self.rotations[which], self.centers[which])

    def __add__(self, other: Poses) -> Poses:
        return Poses.joined([self, other])

    @classmethod
    def joined(cls, parts: Sequence[Poses]) -> Poses:
        rotations, centers = zip(*((each.rotations, each.centers) for each in parts), strict=True)
        return cls(np.concatenate(rotations), np.concatenate(centers))

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Copies, of the one type that the kernels are compiled for."""
        return np.array(self.rotations, float, order='C'), np.array(self.centers, float, order='C')

    def turned(self, turns: np.ndarray) -> Poses:
        """Each pose after each of these turns of the surface."""
        rotations = (self.rotations[:, None] @ turns).reshape(-1, 3, 3)
        return Poses(rotations, self.centers.repeat(len(turns), axis=0))

    def moved(self, rotation: np.ndarray) -> Poses:
        """In other axes, which this rotation takes the view's to."""
        return Poses(rotation @ self.rotations, self.centers @ rotation.T)

    def to_view(self, points: np.ndarray) -> np.ndarray:
        """From the surface's 3 x N points to 3 x H x N."""
        return _turn(self.rotations, points) + self.centers.T[..., None].astype(np.float32)

    def to_surface(self, points: np.ndarray) -> np.ndarray:
        """From the view's 3 x N or 3 x H x N points to 3 x H x N."""
        return self.directions_to_surface(points) + self.eyes

    def directions_to_surface(self, directions: np.ndarray) -> np.ndarray:
        return _turn(self.rotations.transpose(0, 2, 1), directions)

    @property
    def eyes(self) -> np.ndarray:
        """3 x H x 1: where the camera is, in the surface's axes."""
        return -np.einsum('hij,hi->jh', self.rotations, self.centers)[..., None].astype(np.float32)

    def apart(self, other: Poses, surface: ObjectModel, alike: np.ndarray | None) -> np.ndarray:
        """Diameters from each pose to the single `other`, or to the nearest of its turns `alike`.

        None stands for every turn.
        """
        squares = np.square(self.centers - other.centers).sum(axis=1)
        if alike is not None:
            own, twins = self.rotations @ surface.spread, other.rotations @ alike @ surface.spread
            overlap = np.einsum('hij,kij->hk', own, twins).max(axis=1)
            squares += 2 * (np.square(surface.spread).sum() - overlap).clip(min=0)
        return np.sqrt(squares) / surface.diameter

    def turns_from(self, rotation: np.ndarray, alike: np.ndarray | None) -> np.ndarray:
        """Radians, likewise."""
        if alike is None:
            return np.zeros(len(self))
        traces = np.einsum('hij,kij->hk', self.rotations, rotation @ alike).max(axis=1)
        return np.arccos(((traces - 1) / 2).clip(-1, 1))

    def distinct(
        self,
        logits: np.ndarray,
        count: int,
        surface: ObjectModel,
        alike: np.ndarray | None,
        apart: float = SAME_POSE,
    ) -> list[int]:
        """The indices of the best, best first, without any that repeats a better one."""
        left, kept = logits.astype(float), list[int]()
        while len(kept) < count and np.isfinite(left.max()):
            kept.append(int(left.argmax()))
            left[self.apart(self[kept[-1:]], surface, alike) < apart] = -np.inf
            left[kept[-1]] = -np.inf
        return kept


def turns_by(vectors: np.ndarray) -> np.ndarray:
    """Rotations about H x 3 vectors, by their lengths."""
    angles = np.linalg.norm(vectors, axis=1)[:, None, None] + 1e-12
    skew = np.zeros((len(vectors), 3, 3))
    skew[:, (2, 0, 1), (1, 2, 0)] = vectors
    skew = (skew - skew.transpose(0, 2, 1)) / angles
    return np.eye(3) + np.sin(angles) * skew + (1 - np.cos(angles)) * skew @ skew


def frames_along(normals: np.ndarray) -> np.ndarray:
    """Rotations whose last columns are these H x 3 unit vectors."""
    aside = np.where(np.abs(normals[:, :1]) < 0.7, (1.0, 0, 0), (0, 1.0, 0))
    first = np.cross(aside, normals)
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    return np.stack([first, np.cross(normals, first), normals], axis=2)


def _turn(rotations: np.ndarray, points: np.ndarray) -> np.ndarray:
    turned = np.empty((3, len(rotations), points.shape[-1]), np.float32)
    stacked = points if points.ndim == 2 else points.transpose(1, 0, 2)
    np.matmul(np.ascontiguousarray(rotations, np.float32), stacked, out=turned.transpose(1, 0, 2))
    return turned
