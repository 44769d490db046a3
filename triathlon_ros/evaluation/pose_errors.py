"""How far a pose is from the true one, as the BOP benchmark defines it (Hodaň et al., 2020)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.spatial import ConvexHull, KDTree

from triathlon_ros.frames.frame import Intrinsics
from triathlon_ros.frames.intrinsics import project
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.tasks.object_model import Symmetry

# About a free axis, so that no point moves by more than a hundredth of the diameter.
AXIS_STEPS = math.ceil(math.pi / 0.01)
ADD_LIMIT = 0.1  # diameters (Hinterstoisser et al., 2012)
ROTATION_LIMIT = 20  # degrees, for a rotation alone


@dataclass(frozen=True)
class PoseErrors:
    """All infinite without a fitted pose of the true label."""

    add: float = math.inf  # metres; ADD-S for a symmetric object
    add_in_diameters: float = math.inf
    mssd: float = math.inf  # diameters
    mspd: float = math.inf
    # Whether the stated errors hold. None where the true orientation is one of several unlisted.
    position_holds: bool = False
    orientation_holds: bool | None = False

    @property
    def is_right(self) -> bool:
        return self.add_in_diameters < ADD_LIMIT


@dataclass(frozen=True, eq=False)
class Model:
    """Points of an object in its own frame, in metres. Poses take them to the camera's."""

    points: np.ndarray
    symmetry: Symmetry = field(default_factory=Symmetry)

    @cached_property
    def diameter(self) -> float:
        # Joggled, or a flat part would have no hull.
        corners = self.points[ConvexHull(self.points, qhull_options='QJ').vertices]
        return max(float(np.linalg.norm(corners - each, axis=1).max()) for each in corners)

    def add(self, estimate: RigidTransform, truth: RigidTransform) -> float:
        """The mean distance of each point from its true place."""
        return float(np.linalg.norm(estimate(self.points) - truth(self.points), axis=1).mean())

    def add_s(self, estimate: RigidTransform, truth: RigidTransform) -> float:
        """The mean distance from each true point to the nearest estimated one."""
        return float(KDTree(estimate(self.points)).query(truth(self.points))[0].mean())

    def mssd(self, estimate: RigidTransform, truth: RigidTransform) -> float:
        """The largest distance of a point from its true place, under the best symmetry."""
        placed = estimate(self.points)
        return min(_largest(placed - each(self.points)) for each in self._like(truth, estimate))

    def mspd(
        self, estimate: RigidTransform, truth: RigidTransform, intrinsics: Intrinsics
    ) -> float:
        """The same in pixels."""
        seen = project(intrinsics, estimate(self.points))
        alike = self._like(truth, estimate)
        return min(_largest(seen - project(intrinsics, each(self.points))) for each in alike)

    def origin_error(self, estimate: RigidTransform, truth: RigidTransform) -> float:
        origins = np.array([each.translation for each in self._like(truth, estimate)])
        return float(np.linalg.norm(origins - estimate.translation, axis=1).min())

    def _like(self, truth: RigidTransform, estimate: RigidTransform) -> Iterator[RigidTransform]:
        """The poses that look like `truth`; of a ball's, the one that is turned as `estimate`."""
        if not self.symmetry.is_any_turn:
            return map(truth.after, self._symmetries)
        middle = (self.points.min(axis=0) + self.points.max(axis=0)) / 2
        return iter([RigidTransform(estimate.rotation, truth(middle) - estimate.rotation @ middle)])

    @cached_property
    def _symmetries(self) -> list[RigidTransform]:
        return self.symmetry.motions(AXIS_STEPS)


def _largest(vectors: np.ndarray) -> float:
    return math.sqrt(np.einsum('nc,nc->n', vectors, vectors).max())
