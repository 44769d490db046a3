"""Fuse placed RGB-D views of one thing into its object model, through signed distances in a grid.

What no view has seen is closed by the convex hull of what they have, down to their supports. That
guess only lets the model be drawn as a solid.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.random import default_rng
from scipy import ndimage

from triathlon_ros.frames.transforms import RigidTransform, dot, length
from triathlon_ros.pose.drawing import DRAWN
from triathlon_ros.pose.kernels import Images, tolerance_at
from triathlon_ros.pose.sampling import scanned_model
from triathlon_ros.pose.target import even_ways
from triathlon_ros.tasks.object_model import EVENLY_SPREAD, ObjectModel

VOXELS = 60_000
BAND = 2.5  # voxels to each side of a measured surface
HULL_FACES = np.vstack([even_ways(60), np.eye(3), -np.eye(3)]).astype(np.float32)
STRAYS = 6  # of a view's points, that may lie beyond a face of the hull
# Against a measured surface: the weight of empty space, and of a pixel beside it without depth.
EMPTY, UNMEASURED = 0.6, 0.2
MIN_FACING = -0.2  # A view shows where the thing ends, so just past its outline counts as seen.


@dataclass(frozen=True, eq=False)
class ScanView:
    images: Images  # of a window around the thing, whose pixels have the label 1
    support: np.ndarray  # its points p have `support` . p = 1; zeros if there is none
    pose: RigidTransform  # of the model

    @cached_property
    def points(self) -> np.ndarray:
        """3 x N: some of the thing's that are off its support, in the camera's frame."""
        pixels = np.flatnonzero(self.images.labels * (self.images.depth > 0))
        points = self.points_at(default_rng(0).permutation(pixels)[:1500])
        heights = 1 - dot(points, self.support)
        return points[:, heights >= min(0.002 * np.linalg.norm(self.support), np.median(heights))]

    def points_at(self, pixels: np.ndarray) -> np.ndarray:
        focal, cx, cy, width, _ = self.images.camera
        (rows, columns), z = np.divmod(pixels, width), self.images.depth.take(pixels)
        return np.array([(columns - cx) / focal * z, (rows - cy) / focal * z, z], np.float32)

    @property
    def up(self) -> np.ndarray:
        return -self.support / np.linalg.norm(self.support)

    @cached_property
    def keypoints(self) -> tuple[np.ndarray, np.ndarray]:
        """N x 3 points of the thing and its surroundings, and their SIFT descriptors."""
        grey = cv2.cvtColor(self.images.color, cv2.COLOR_RGB2GRAY)
        is_smooth = (self.images.clear > 0) & (self.images.depth < 1.02 * self.images.clear)
        found, descriptors = cv2.SIFT.create(400, 3, 0.01).detectAndCompute(
            grey, is_smooth.view(np.uint8)
        )
        columns, rows = np.rint([each.pt for each in found]).astype(int).reshape(-1, 2).T
        return self.points_at(rows * grey.shape[1] + columns).T, descriptors

    @cached_property
    def reaches(self) -> np.ndarray:
        """How far it and its footprint reach along each of HULL_FACES, in the model's frame."""
        points, support = self.points, self.support
        if size := support @ support:
            points = np.hstack([points, points + np.outer(support / size, 1 - support @ points)])
        along = dot(HULL_FACES.T[..., None], self.to_model(points))
        return np.partition(along, -STRAYS - 1, axis=1)[:, -STRAYS - 1]

    def to_model(self, points: np.ndarray) -> np.ndarray:
        moved = points - self.pose.translation[:, None]
        return np.einsum('ij,in->jn', self.pose.rotation, moved).astype(np.float32)

    def looked_up(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the model's 3 x N points: their flat pixels, and how far behind them depth is."""
        focal, cx, cy, width, height = self.images.camera
        pose = np.column_stack([self.pose.rotation, self.pose.translation]).astype(np.float32)
        x, y, z = (dot(each, points) + each[3] for each in pose)
        scale = focal / z.clip(min=1e-3)
        columns = (x * scale + (cx + 0.5)).clip(0, width - 1).astype(np.int32)
        pixels = (y * scale + (cy + 0.5)).clip(0, height - 1).astype(np.int32) * width + columns
        return pixels, self.images.depth.take(pixels) - z

    def tolerance(self, diameter: float) -> float:
        return tolerance_at(self.images.noise, float(self.points[2].mean()), diameter)


def fused(views: Sequence[ScanView]) -> ObjectModel:
    reaches = np.max([each.reaches for each in views], axis=0)
    low, sides = -reaches[-3:], reaches[-6:-3] + reaches[-3:]
    voxel = (math.prod(sides + 0.2 * sides.max()) / VOXELS) ** (1 / 3)
    shape, low = (sides / voxel).astype(int) + 7, low - 2.5 * voxel
    places = (np.indices(shape).reshape(3, -1) * voxel + low[:, None]).astype(np.float32)
    distances = _signed_distances(views, places, reaches + 0.5 * voxel, BAND * voxel)
    points, normals = _crossings(distances.reshape(shape))
    points = (points * voxel + low[:, None]).astype(np.float32)
    colors, is_seen = _colors(views, points, normals, voxel)

    rng, seen = default_rng(0), max(round(DRAWN * is_seen.mean()), EVENLY_SPREAD + 300)
    guessed = (DRAWN - seen) * (not is_seen.all())
    order = np.append(
        np.resize(rng.permutation(np.flatnonzero(is_seen)), seen),
        np.resize(rng.permutation(np.flatnonzero(~is_seen)), guessed),
    )
    points, normals = points[:, order], normals[:, order]
    # Off the grid's lines, and apart where a point is taken twice.
    aside = rng.uniform(-0.4, 0.4, points.shape) * voxel
    points = points + aside - normals * dot(aside, normals)
    return scanned_model(points.T, normals.T, colors[order], guessed)


def _signed_distances(
    views: Sequence[ScanView], places: np.ndarray, reaches: np.ndarray, band: float
) -> np.ndarray:
    """In bands, and negative inside."""
    hull = np.full(places.shape[1], -band, np.float32)
    for face, reach in zip(HULL_FACES, reaches, strict=True):
        np.maximum(hull, dot(face, places) - reach, out=hull)
    hull, near = (hull / band).clip(max=1), np.flatnonzero(hull < band)
    places = places[:, near]
    total, weight = np.full((2, len(near)), [[-0.01], [0.01]], np.float32)
    for view in views:
        pixels, gaps = view.looked_up(places)
        is_own, has_depth = view.images.labels.take(pixels) > 0, view.images.depth.take(pixels) > 0
        gaps = np.where(has_depth, gaps / band, 1).clip(max=1)
        # Behind a thin wall, the band must give way to what the other side shows.
        own = is_own * has_depth * (1 + gaps).clip(0, 1)
        empty = ~is_own * np.where(has_depth, EMPTY * (gaps > -1), UNMEASURED)
        empty += EMPTY * (
            dot(view.support @ view.pose.rotation, places)
            > 1 - view.support @ view.pose.translation
        )
        total, weight = total + own * gaps + empty, weight + own + empty
    hull[near] = np.maximum(hull[near], total / weight)
    return hull


def _crossings(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """3 x N points of the surface, in voxels, and their normals."""
    distances = ndimage.gaussian_filter(distances, 0.5)
    pieces = ndimage.label(distances < 0)[0]
    sizes = np.bincount(pieces.ravel())[1:]
    distances[np.append(False, sizes < 0.05 * sizes.max(initial=0))[pieces]] = 0.1
    found = []
    for axis in range(3):
        after = np.roll(distances, -1, axis)
        cells = np.nonzero((distances < 0) != (after < 0))
        share = distances[cells] / (distances[cells] - after[cells])
        found.append(cells + np.outer(np.eye(3)[axis], share))
    points, slopes = np.hstack(found), np.gradient(ndimage.gaussian_filter(distances, 0.6))
    normals = np.array([ndimage.map_coordinates(each, points, order=1) for each in slopes])
    return points, normals / (length(normals) + np.float32(1e-9))


def _colors(
    views: Sequence[ScanView], points: np.ndarray, normals: np.ndarray, voxel: float
) -> tuple[np.ndarray, np.ndarray]:
    """Mostly from the views that face each point, and whether any has seen it."""
    total, weight = np.zeros(points.shape[::-1]), np.zeros(points.shape[1])
    for view in views:
        images, (pixels, gaps) = view.images, view.looked_up(points)
        rays = view.to_model(np.zeros((3, 1))) - points
        facing = dot(rays, normals) / length(rays)
        near = cv2.dilate(images.labels, np.ones((5, 5), np.uint8)).take(pixels) > 0
        is_inside = cv2.erode(images.labels, np.ones((3, 3), np.uint8)).take(pixels) > 0
        reach = 1.5 * voxel + view.tolerance(40 * voxel)
        is_shown = near & (facing > MIN_FACING) & (images.depth.take(pixels) > 0)
        is_shown &= np.where(is_inside, np.abs(gaps), -gaps) * facing.clip(min=0.5) < reach
        weights = is_shown * (1e-4 + facing.clip(min=0) ** 4 * (0.05 + is_inside))
        total += weights[:, None] * images.color.reshape(-1, 3)[pixels]
        weight += weights
    is_seen = weight > 0
    colors = total / (weight[:, None] + 1e-12)
    colors[~is_seen] = total.sum(axis=0) / (weight.sum() + 1e-12)
    return colors, is_seen
