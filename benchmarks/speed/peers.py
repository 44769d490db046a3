"""What we are timed against. Like an engine, the networks take and give NumPy arrays."""

from __future__ import annotations

import sys
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torchvision.models import resnet18

from triathlon_ros.cli.speed import Call
from triathlon_ros.engines.onnx_engine import thread_count
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.lens import rays
from triathlon_ros.frames.motion import Motion
from triathlon_ros.geometry.surface import Surface
from triathlon_ros.geometry.view import View
from triathlon_ros.tasks.backbone import Backbone

# Metres. Of 5, 7, 10 and 14 mm, this gives Open3D the most right poses here. Coarser is quicker.
VOXEL = 0.007
# Diameters from the middle of the box's points. Further ones would only slow it down.
REACH = 0.6


def is_installed(module: str) -> bool:
    if not (spec := find_spec(module)):
        print(f'{module} is not installed, and is left out', file=sys.stderr)
    return bool(spec)


def picture(side: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((3, side, side), np.float32)


class _Mask(nn.Module):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.scores = nn.Parameter(torch.randn_like(weight))
        self.k = nn.Parameter(torch.full((3,), 1e-3))

    def forward(self, weight: Tensor) -> Tensor:
        mask = (self.scores > 0).float()
        return weight + self.k[0] + self.k[1] * mask + self.k[2] * weight * mask


def pytorch(backbone: Backbone, image: np.ndarray, device: str, masked: bool = False) -> Call:
    """A dedicated network, or one that applies masks at each pass."""
    network = resnet18()
    network.fc = nn.Identity()
    network.load_state_dict({k: torch.tensor(v) for k, v in backbone.tensors.items()}, strict=False)
    for module in list(network.modules()):
        if masked and isinstance(module, nn.Conv2d):
            parametrize.register_parametrization(module, 'weight', _Mask(module.weight))
    network.eval().to(device)

    @torch.inference_mode()
    def run() -> np.ndarray:
        return network(torch.from_numpy(image)[None].to(device)).cpu().numpy()

    return run


def onnx_runtime(model: bytes, image: np.ndarray) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(model, options, providers=['CPUExecutionProvider'])
    return partial(session.run, None, {'image': image[None]})


def openvino(model: bytes, image: np.ndarray) -> Call:
    # Importing its model converter would send usage statistics, and nothing here needs that.
    sys.modules.setdefault('openvino.tools.ovc', None)  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    settings = {'INFERENCE_NUM_THREADS': thread_count(), 'INFERENCE_PRECISION_HINT': 'f32'}
    request = core.compile_model(core.read_model(model), 'CPU', settings).create_infer_request()
    return partial(request.infer, image[None])


class Open3dPeer:
    """Its tutorial's FPFH, RANSAC and ICP. The mesh's features are computed once, as ours are."""

    def __init__(self, surface: Surface) -> None:
        import open3d

        # Its warnings would go to standard output, among the results.
        open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)
        self._diameter, self._whole = surface.diameter, _cloud(surface.points)
        self._whole.normals = open3d.utility.Vector3dVector(surface.normals.astype(float))
        self._sparse = self._whole.voxel_down_sample(VOXEL).normalize_normals()
        self._features = _features(self._sparse)

    def pose(self, points: np.ndarray) -> Motion:
        import open3d
        from open3d.pipelines import registration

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
        return Motion(matrix[:3, :3], matrix[:3, 3])

    def points_in(self, frame: Frame, box: Box) -> np.ndarray:
        """Without the table, as ours are. This help is not timed."""
        assert frame.depth is not None and frame.intrinsics
        inside = np.s_[int(box.y) : int(box.y + box.height), int(box.x) : int(box.x + box.width)]
        depth = frame.depth[inside]
        across, depth = rays(frame.intrinsics, frame.size)[inside][depth > 0], depth[depth > 0]
        points = np.column_stack([across * depth[:, None], depth])
        view = View(frame, box, frame.intrinsics)
        stands = view.heights((points @ view.to_camera).T) > view.tolerance
        points = points if view.is_empty else points[stands]
        gaps = np.linalg.norm(points - np.median(points, axis=0), axis=1)
        return points[gaps <= max(REACH * self._diameter, np.median(gaps))]


def _cloud(points: np.ndarray) -> Any:
    import open3d

    return open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points.astype(float)))


def _features(cloud: Any) -> Any:
    import open3d

    around = open3d.geometry.KDTreeSearchParamHybrid(5 * VOXEL, 100)
    return open3d.pipelines.registration.compute_fpfh_feature(cloud, around)
