"""Open3D's global registration, with its tutorial's settings: FPFH, RANSAC, and then ICP."""

from __future__ import annotations

from typing import Any

import numpy as np
import open3d
from open3d.pipelines import registration

from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.intrinsics import rays
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.pose.scene import Scene
from triathlon_ros.tasks.object_model import ObjectModel

# Metres. Of 5, 7, 10 and 14 mm, this gives it the most right poses here. Coarser is quicker.
VOXEL = 0.007
# Diameters from the middle of the box's points. Further ones would only slow it down.
REACH = 0.6

# Its warnings would go to standard output, among the results.
open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)


class Open3dPeer:
    """The mesh's features are worked out once, as ours are."""

    def __init__(self, surface: ObjectModel) -> None:
        self._diameter, self._whole = surface.diameter, _cloud(surface.points)
        self._whole.normals = open3d.utility.Vector3dVector(surface.normals.astype(float))
        self._sparse = self._whole.voxel_down_sample(VOXEL).normalize_normals()
        self._features = _features(self._sparse)

    def pose(self, points: np.ndarray) -> RigidTransform:
        seen = _cloud(points).voxel_down_sample(VOXEL)
        seen.estimate_normals(open3d.geometry.KDTreeSearchParamHybrid(2 * VOXEL, 30))
        seen.orient_normals_towards_camera_location()
        checks = [
            registration.CorrespondenceCheckerBasedOnEdgeLength(0.9),
            registration.CorrespondenceCheckerBasedOnDistance(1.5 * VOXEL),
        ]
        rough = registration.registration_ransac_based_on_feature_matching(
            *(seen, self._sparse, _features(seen), self._features),
            mutual_filter=True,
            max_correspondence_distance=1.5 * VOXEL,
            checkers=checks,
            criteria=registration.RANSACConvergenceCriteria(100_000, 0.999),
        )
        to_planes = registration.TransformationEstimationPointToPlane()
        fine = registration.registration_icp(
            seen, self._whole, VOXEL, rough.transformation, to_planes
        )
        matrix = np.linalg.inv(fine.transformation)
        return RigidTransform(matrix[:3, :3], matrix[:3, 3])

    def points_in(self, frame: Frame, box: Box) -> np.ndarray:
        """Without the table, as ours are. This help is not timed."""
        assert frame.depth is not None and frame.intrinsics
        inside = np.s_[int(box.y) : int(box.y + box.height), int(box.x) : int(box.x + box.width)]
        depth = frame.depth[inside]
        across, depth = rays(frame.intrinsics, frame.size)[inside][depth > 0], depth[depth > 0]
        points = np.column_stack([across * depth[:, None], depth])
        scene = Scene.around(frame, frame.intrinsics, False, box)
        for length, is_on in scene.planes:
            stands = ~is_on.take(scene.pixels_of(points.T))
            points = points[stands] if np.isinf(length) and stands.sum() > 30 else points
        gaps = np.linalg.norm(points - np.median(points, axis=0), axis=1)
        return points[gaps <= max(REACH * self._diameter, np.median(gaps))]


def _cloud(points: np.ndarray) -> Any:
    return open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points.astype(float)))


def _features(cloud: Any) -> Any:
    around = open3d.geometry.KDTreeSearchParamHybrid(5 * VOXEL, 100)
    return registration.compute_fpfh_feature(cloud, around)
