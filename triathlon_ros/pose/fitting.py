"""Refine and verify poses in a scene: the two steps that a search, a box and tracking share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from triathlon_ros.frames.frame import Box, Point
from triathlon_ros.frames.intrinsics import project
from triathlon_ros.pose import score
from triathlon_ros.pose.drawing import blank_drawing
from triathlon_ros.pose.hypotheses import SAME_POSE, Poses
from triathlon_ros.pose.kernels import tolerance_at
from triathlon_ros.pose.refinement import refine
from triathlon_ros.pose.scene import Scene
from triathlon_ros.pose.target import Target
from triathlon_ros.pose.verification import compare, explained
from triathlon_ros.scheduler import checkpoint, unlocked_cached_property
from triathlon_ros.tasks.answer import Plane

# The rounds of refinement, for a rough pose and for one that is nearly there.
FROM_AFAR, FROM_NEAR = (2.5, 1.6, 1.0, 1.0), (1.3, 1.0)
SAME_FIT = 1.3 * SAME_POSE  # Two fits of one pose may err in opposite ways.


@dataclass(frozen=True, eq=False)
class PoseHypothesis:
    scene: Scene
    target: Target
    pose: Poses  # a single one, in the camera's axes
    features: np.ndarray  # `score.FEATURES`
    logit: float  # that they give, by which poses are ranked
    plane: np.ndarray  # around it: its points p have `plane` . p = 1; zeros if there is none

    def feature(self, name: str) -> float:
        return float(self.features[score.FEATURES.index(name)])

    @property
    def center(self) -> np.ndarray:
        return self.pose.centers[0]

    @property
    def tolerance(self) -> float:
        noise, diameter = self.scene.images.noise, self.target.model.diameter
        return tolerance_at(noise, float(self.center[2]), diameter)

    @unlocked_cached_property
    def pixels(self) -> np.ndarray:
        """The scene's that it explains, as flat indices."""
        images, tables = self.scene.images, self.target.tables
        return explained(images, tables, *self.pose.arrays(), blank_drawing().depth)

    @unlocked_cached_property
    def box(self) -> Box:
        """In the frame, around all of it, hidden or not."""
        return boxes_of(self.scene, self.target, self.pose, 3000)[0]

    @property
    def position(self) -> Point:
        """The middle of the surface that is seen."""
        points = self.scene.points_at(self.pixels[:: len(self.pixels) // 200 + 1])
        x, y, z = (np.median(points, axis=1) if points.size else self.center).tolist()
        return x, y, z

    @property
    def beneath(self) -> Plane | None:
        """The plane around it, such as the lid of another thing."""
        if not (size := float(np.linalg.norm(self.plane))):
            return None
        foot = self.center + self.plane * (1 - self.plane @ self.center) / size**2
        return Plane(tuple(foot.tolist()), tuple((-self.plane / size).tolist()))

    def repeats(self, other: PoseHypothesis) -> bool:
        target = self.target
        if other.target is not target:
            return False
        return bool(self.pose.apart(other.pose, target.model, target.alike)[0] < SAME_FIT)


def fit(
    scene: Scene, target: Target, poses: Poses, rounds: Sequence[float]
) -> list[PoseHypothesis]:
    """Each pose, refined and scored."""
    checkpoint()
    if not len(poses):
        return []
    poses = Poses(*poses.arrays())
    arguments = scene.images, target.tables, poses.rotations, poses.centers
    refine(*arguments, np.array(rounds, float), drawing := blank_drawing())
    features, planes = compare(*arguments, drawing)
    boxed = np.full(len(poses), math.nan)
    if scene.box:
        boxes = (each.clipped(*scene.frame.size) for each in boxes_of(scene, target, poses))
        boxed = np.array([each.overlap(scene.box) for each in boxes])
    features = np.column_stack([features, boxed])
    return [
        PoseHypothesis(
            scene, target, poses[index : index + 1], features[index], logit, planes[index]
        )
        for index, logit in enumerate(score.fitted().ranking.logits(features).tolist())
    ]


def boxes_of(scene: Scene, target: Target, poses: Poses, count: int = 200) -> list[Box]:
    points = poses.to_view(target.model.planes[:3, :count])
    # A distorting lens would fold what is far to its side back into the picture.
    reach = np.array(scene.frame.size) / (scene.intrinsics.fx, scene.intrinsics.fy)
    reach *= 4 if scene.intrinsics.fisheye else 1
    slopes = (points[:2] / points[2].clip(min=1e-3)).reshape(2, -1).T.clip(-reach, reach)
    pixels = project(scene.intrinsics, np.insert(slopes, 2, 1, axis=1)).reshape(len(poses), -1, 2)
    low, sides = pixels.min(axis=1).tolist(), (np.ptp(pixels, axis=1) + 1).tolist()
    return [Box(*corner, *size) for corner, size in zip(low, sides, strict=True)]
