"""A surface laid on itself, as exactly as its points allow. Motions are `Poses` of it."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from triathlon_ros.frames.transforms import dot, length, random_rotations
from triathlon_ros.pose.hypotheses import Poses, turns_by
from triathlon_ros.tasks.object_model import cross

# Of the diameter: the least that is a feature, and the most that facets or a scan's faults explain.
EXACT, MAX_SAG, MAX_WARP = 0.0025, 0.012, 0.03
# The cosines between faces that stand for one curved surface: up to 31 degrees, as in a 12-gon.
FLAT, CURVED = 0.99999, 0.857
# Of the diameter: how exactly a CAD model is flat. And the least share of it that is so.
LEVEL, MIN_DRAWN = 3e-5, 0.3
# A scan is warped by up to so many times its median gap, and a share of it by three times that.
PEAK, FLAWED = 10, 0.02
# Metres, and a share: even a good scan has lumps and filled dents.
MAX_BLEMISH, BLEMISHED = 0.005, 0.005
STRAYS = 3  # points that are off by the luck of the draw


class Overlay:
    """`planes` are 6 x N: points in random order, and their faces' normals, pointing either way."""

    def __init__(self, planes: np.ndarray, diameter: float) -> None:
        self.planes, self.diameter = planes, diameter
        self._rows = np.ascontiguousarray(planes[:3].T)
        # FLANN's exact k-d tree, since the node has no SciPy.
        self._tree = cv2.flann.Index(self._rows, {'algorithm': 4})
        self._sample = planes[:, -1500:]
        self._around = planes[:, self.nearest(self._sample[:3], 9)[:, 1:]]
        eighth = length(self._around[:3, :, -1] - self._sample[:3])
        self.spacing = float(np.median(eighth)) / 1.56  # the root of the area for each point

    def nearest(self, points: np.ndarray, count: int) -> np.ndarray:
        """The indices of so many for each of 3 x ... points."""
        rows = np.ascontiguousarray(points.reshape(3, -1).T, np.float32)
        found = self._tree.knnSearch(rows, count, params={'checks': -1})[0]
        return found.reshape(*points.shape[1:], count)

    def gaps(self, points: np.ndarray, count: int = 1, reach: float = 3) -> np.ndarray:
        """From each point to the likeliest of its `count` nearest faces, `reach` spacings wide."""
        near = self.planes[:, self.nearest(points, count)]
        steps = points[..., None] - near[:3]
        gaps = np.maximum(np.abs(dot(steps, near[3:])), length(steps) - reach * self.spacing)
        return gaps.min(axis=-1)

    def settled(self, motions: Poses, own: np.ndarray) -> Poses:
        """The nearest motions that lay these 6 x N of its points on it, by point-to-plane ICP."""
        for reach in (0.04, 0.02, 0.01, 0.005, 0.003):
            points = motions.to_view(own[:3])
            near = self.planes[:, self.nearest(points, 1)[..., 0]]
            normals = Poses(motions.rotations, 0 * motions.centers).to_view(own[3:])
            gaps = dot(near[:3] - points, near[3:]) / self.diameter
            weights = (np.abs(dot(normals, near[3:])) > 0.7) / (1 + np.square(gaps / reach))
            rows = np.concatenate([cross(points, near[3:]) / self.diameter, near[3:], [gaps]])
            rows = (rows * weights).transpose(1, 0, 2).astype(float)
            sums = rows[:, :6] @ rows.transpose(0, 2, 1)
            step = np.linalg.solve(sums[..., :6] + 1e-3 * np.eye(6), sums[..., 6:])
            turns = turns_by(step[:, :3, 0])
            centers = (turns @ motions.centers[..., None] + self.diameter * step[:, 3:])[..., 0]
            motions = Poses(turns @ motions.rotations, centers)
        return motions

    def misfits(
        self, motion: Poses, points: np.ndarray, slack: float = 1, max_warp: float = MAX_WARP
    ) -> np.ndarray:
        """Those of its 3 x N points that one motion takes off it, if they are more than flaws.

        `slack` and `max_warp` concern only a scan.
        """
        moved = motion.to_view(points)[:, 0]
        gaps = self.gaps(moved)
        warp = self.is_scan * slack * min(PEAK * float(np.median(gaps)), max_warp * self.diameter)
        off, flaws = np.flatnonzero(gaps > max(self._accuracy, warp)), STRAYS
        blemishes = BLEMISHED * len(gaps) * (np.sum(gaps > MAX_BLEMISH) <= STRAYS)
        if warp > self._accuracy and np.sum(gaps > 3 * warp) <= STRAYS + blemishes:
            flaws += round(FLAWED * len(gaps))
        elif len(off):  # Beside an edge, the nearest point may be of the other face.
            off = off[self.gaps(moved[:, off], 16) > self._accuracy]
        return off if len(off) > flaws else off[:0]

    def are_exposed(self, own: np.ndarray) -> np.ndarray:
        """Whether each of 6 x N of its points shows from several sides, unlike one in a bore."""
        ways = random_rotations(60)[:, 0].astype(np.float32)
        exposed = []
        for point, normal in zip(own[:3].T, own[3:].T, strict=True):
            steps = self.planes[:3] - point[:, None]
            steps = steps[:, dot(steps, normal) > self.spacing / 2]
            along = np.einsum('wi,in->wn', ways[ways @ normal > 0.3], steps)
            is_in_way = (along > 0) & (dot(steps, steps) - along**2 < self.spacing**2)
            exposed.append(np.sum(~is_in_way.any(axis=1)) >= 5)
        return np.array(exposed)

    def are_continued(self, planes: np.ndarray) -> np.ndarray:
        """Whether each of 6 x N points and normals lies in the plane of a like face, anywhere."""
        own, others = planes[..., None], self.planes[:, None]
        is_level = np.abs(dot(others[:3] - own[:3], own[3:])) < self._accuracy
        return np.any(is_level & (dot(others[3:], own[3:]) > CURVED), axis=1)

    @cached_property
    def _accuracy(self) -> float:
        """Metres. A facet sags by a share of its width times the angle to the next."""
        cosines = np.abs(dot(self._around[3:], self._sample[3:, :, None]))
        own, other = (each[:100] for each in np.nonzero((cosines < FLAT) & (cosines > CURVED)))
        pairs = np.stack([self._sample[:, own], self._around[:, own, other]], axis=1)
        bends = pairs[3:, 0] - pairs[3:, 1] * np.sign(dot(pairs[3:, 0], pairs[3:, 1]))
        some = self.planes[:, -8000:]
        is_parallel = np.abs(np.einsum('isp,in->spn', pairs[3:], some[3:])) > FLAT
        side, pair, index = np.nonzero(is_parallel)
        steps = some[:3, index] - pairs[:3, side, pair]
        is_level = np.abs(dot(steps, some[3:, index])) < 1e-4 * self.diameter
        spans = np.zeros((2, len(own)))
        np.maximum.at(spans, (side, pair), np.abs(dot(steps, bends[:, pair])) * is_level)
        sag = min(spans.min(axis=0).max(initial=0) / 3.5, MAX_SAG * self.diameter)
        return max(EXACT * self.diameter + sag, 0.6 * self.spacing)

    @cached_property
    def is_scan(self) -> bool:
        """Most of a CAD model is planes, and the long facets of cylinders and cones."""
        own, others = self._sample[:, :200], self.planes[:, -8000:]
        first, second = np.nonzero(np.abs(np.einsum('ip,in->pn', own[3:], others[3:])) > FLAT)
        own, others = own[:, first], others[:, second]
        steps = (others[:3] - own[:3]) / self.diameter
        is_level = np.abs(dot(steps, own[3:])) < LEVEL
        is_level &= length(cross(own[3:], others[3:])) < 10 * LEVEL
        return len(np.unique(first[is_level & (length(steps) > 0.1)])) < MIN_DRAWN * 200
