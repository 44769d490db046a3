"""A sample as one training step sees it: moved, and before other backgrounds.

Each change acts on the frame, so colour and depth move together.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from triathlon_ros.datasets.sample import Sample, Thing
from triathlon_ros.frames.crop import OUTSIDE_COLOR, crop_color, crop_depth
from triathlon_ros.frames.files import read_color
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.intrinsics import ray_to_camera
from triathlon_ros.frames.transforms import about_axis
from triathlon_ros.rendering.textures import blob, drawing, surface

# A rolled view holds the object and its surroundings, at this many pixels a side.
CANVAS_IN_BOXES = 2.0
CANVAS_SIDE = 160

PHOTO_SHARE = 0.6  # of backgrounds
# Decoding a photo takes longer than a training step on it, so some are kept.
CACHED_PHOTOS = 1024
PHOTO_SIDE = 400
DRAWN_SURFACES = 200

# Of a restaged photo: pixels, and grey levels.
MAX_SIDE = 160
WHITE, PALE = 240, 222
# Of the photo: white inside a thing is part of it, unless there is this much, as in a handle.
MIN_GAP = 0.01
ANY_ANGLE_SHARE = 0.15


@dataclass(frozen=True, eq=False)
class TrainingView:
    frame: Frame
    box: Box
    rotation: np.ndarray | None = None  # object to the frame of the box's ray
    silhouette: np.ndarray | None = None
    things: tuple[Thing, ...] = ()
    # From this frame's pixels to the sample's own box, which spans -1..1.
    to_sample: np.ndarray = field(default_factory=lambda: np.eye(3))

    @classmethod
    def of(cls, sample: Sample, with_depth: bool) -> TrainingView:
        frame = sample.source.load(with_depth)
        box = sample.box_in(frame)
        rotation = sample.rotation
        if rotation is not None and frame.intrinsics is not None:
            rotation = ray_to_camera(box, frame.intrinsics).T @ rotation
        to_sample = np.linalg.inv(spanning(box))
        return cls(frame, box, rotation, sample.silhouette(frame), sample.things, to_sample)


def spanning(box: Box) -> np.ndarray:
    """The matrix that takes -1..1 to the box, on both axes."""
    half_width, half_height = box.width / 2, box.height / 2
    return np.array(
        [[half_width, 0, box.x + half_width], [0, half_height, box.y + half_height], [0, 0, 1]]
    )


def zoomed(box: Box, min_area: float, rng: Generator) -> Box:
    """A random part of the box, with at least `min_area` of its area."""
    area, stretch = rng.uniform(min_area, 1), math.exp(rng.uniform(-0.2, 0.2))
    width = box.width * min(math.sqrt(area * stretch), 1)
    height = box.height * min(math.sqrt(area / stretch), 1)
    x, y = rng.uniform(0, box.width - width), rng.uniform(0, box.height - height)
    return Box(box.x + x, box.y + y, width, height)


def misplaced(box: Box, error: float, rng: Generator) -> Box:
    """The box as a detector gives it: shifted and resized by up to `error` of its size."""
    x, y, wider, taller = rng.uniform(-error, error, 4)
    shifted = Box(box.x + x * box.width, box.y + y * box.height, box.width, box.height)
    return shifted.resized(box.width * (1 + wider), box.height * (1 + taller))


def flipped(view: TrainingView) -> TrainingView:
    """The mirror image. It has no rotation: a mirrored object is another object."""
    frame = view.frame

    def mirrored(box: Box) -> Box:
        return replace(box, x=frame.size[0] - box.x - box.width)

    depth = None if frame.depth is None else cv2.flip(frame.depth, 1)
    return TrainingView(
        Frame(cv2.flip(frame.color, 1), depth),
        mirrored(view.box),
        silhouette=None if view.silhouette is None else view.silhouette[:, ::-1],
        things=tuple(replace(thing, box=mirrored(thing.box)) for thing in view.things),
        to_sample=view.to_sample @ [[-1, 0, frame.size[0]], [0, 1, 0], [0, 0, 1]],
    )


def without_context(view: TrainingView) -> TrainingView:
    """The box alone, as callers send it who crop for themselves."""
    size = max(round(view.box.width), 2), max(round(view.box.height), 2)
    depth = None if view.frame.depth is None else crop_depth(view.frame, view.box, size)
    frame = Frame(crop_color(view.frame, view.box, size), depth)
    to_sample = view.to_sample @ spanning(view.box) @ np.linalg.inv(spanning(frame.whole))
    return TrainingView(frame, frame.whole, view.rotation, to_sample=to_sample)


def rolled(view: TrainingView, angle: float) -> TrainingView:
    """The box's surroundings on a square canvas, rotated about its ray by `angle` radians."""
    frame, box, size = view.frame, view.box, (CANVAS_SIDE, CANVAS_SIDE)
    scale = CANVAS_SIDE / (CANVAS_IN_BOXES * max(box.width, box.height))
    roll = about_axis((0, 0, 1), angle)
    linear = scale * roll[:2, :2]
    warp = np.column_stack([linear, (CANVAS_SIDE - 1) / 2 - linear @ box.center])

    # warpAffine doesn't average when it shrinks, as the crop does at serving.
    source = frame.color if scale > 0.7 else cv2.GaussianBlur(frame.color, (0, 0), 0.4 / scale)
    color = cv2.warpAffine(source, warp, size, borderValue=OUTSIDE_COLOR)
    depth = frame.depth
    if depth is not None:
        depth = cv2.resize(depth, frame.size, interpolation=cv2.INTER_NEAREST_EXACT)
        depth = cv2.warpAffine(depth, warp, size, flags=cv2.INTER_NEAREST)

    silhouette = None
    if view.silhouette is not None:
        silhouette = cv2.warpAffine(view.silhouette.astype(np.float32), warp, size) > 0.5
    if silhouette is not None and silhouette.any():
        tight = Box(*cv2.boundingRect(silhouette.astype(np.uint8)))
    else:
        # Without an outline, the ellipse inside the box stands in for the object.
        width, height = np.linalg.norm(linear * (box.width, box.height), axis=1)
        tight = Box(0, 0, *size).resized(width, height)
    rotation = None if view.rotation is None else roll @ view.rotation
    to_sample = view.to_sample @ np.linalg.inv([*warp, (0, 0, 1)])
    return TrainingView(Frame(color, depth), tight, rotation, silhouette, to_sample=to_sample)


def clutter(size: tuple[int, int], rng: Generator) -> np.ndarray:
    part = _part_of(drawing(rng), 0.4, size, rng)
    return cv2.transform(part, np.eye(3)[rng.permutation(3)])


def _part_of(
    picture: np.ndarray, min_area: float, size: tuple[int, int], rng: Generator
) -> np.ndarray:
    frame = Frame(picture)
    return crop_color(frame, zoomed(frame.whole, min_area, rng), size)


@lru_cache(CACHED_PHOTOS)
def _small_photo(path: Path) -> np.ndarray:
    photo = read_color(path)
    scale = min(PHOTO_SIDE / max(photo.shape), 1)
    return cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


@cache
def _drawn_surface(seed: int) -> np.ndarray:
    return surface((), np.random.default_rng(seed))


@dataclass(frozen=True)
class Backgrounds:
    """Drawn clutter, and parts of photos if there are any."""

    photos: Sequence[Path] = ()

    def picture(self, size: tuple[int, int], rng: Generator) -> np.ndarray:
        if not self.photos or rng.random() > PHOTO_SHARE:
            return clutter(size, rng)
        photo = self.photos[int(rng.integers(len(self.photos)))]
        return _part_of(_small_photo(photo), 0.03, size, rng)

    def surface(self, size: tuple[int, int], rng: Generator) -> np.ndarray:
        """What a thing may stand on or before: mostly calmer than a `picture`."""
        if self.photos and rng.random() < 0.5:
            picture = _small_photo(self.photos[int(rng.integers(len(self.photos)))])
        else:
            picture = _drawn_surface(int(rng.integers(DRAWN_SURFACES)))
        sides = np.exp(rng.uniform(np.log(0.1), 0)) * np.array(picture.shape[1::-1])
        corner = rng.uniform(0, picture.shape[1::-1] - sides)
        return crop_color(Frame(picture), Box(*corner, *sides), size)

    def behind(self, view: TrainingView, rng: Generator) -> TrainingView:
        """Before another background. Otherwise a pose network reads the table that it stood on."""
        if view.silhouette is None:
            return view
        frame, inside = view.frame, view.silhouette
        # A silhouette's rim holds some of the old background, so blend from a little inside it.
        soft = cv2.GaussianBlur(inside.astype(np.float32), (0, 0), rng.uniform(0.8, 1.8))
        alpha = soft ** np.float32(rng.uniform(1, 3))
        color = cv2.blendLinear(frame.color, self.picture(frame.size, rng), alpha, 1 - alpha)
        depth = frame.depth
        if depth is not None and (farthest := float(depth[inside].max(initial=0))):
            height_map = cv2.resize(rng.uniform(1, 1.5, (3, 3)).astype(np.float32), frame.size)
            depth = np.where(inside, depth, farthest * height_map)
        return replace(view, frame=Frame(color, depth))

    def occluded(self, view: TrainingView, rng: Generator) -> TrainingView:
        """Something in front of the box's edge."""
        frame, box = view.frame, view.box
        angle = rng.uniform(0, 2 * np.pi)
        reach = rng.uniform(0.35, 0.6) * np.array([box.width, box.height])
        center = box.center + reach * (np.cos(angle), np.sin(angle))
        radius = rng.uniform(0.15, 0.35) * min(box.width, box.height)
        cover = np.zeros(frame.color.shape[:2], np.uint8)
        cv2.fillPoly(cover, [blob(center, radius, rng)], (1,))
        color, depth = cv2.copyTo(clutter(frame.size, rng), cover, frame.color.copy()), frame.depth
        if depth is not None:
            depth = np.where(cv2.resize(cover, depth.shape[::-1]), depth * 0.85, depth)
        return replace(view, frame=Frame(color, depth))


def restaged(view: TrainingView, backgrounds: Backgrounds, rng: Generator) -> TrainingView:
    """A photo as a box in a camera's frame: rotated, with surroundings, and not on white.

    Otherwise a task that learns from both tells their labels apart by a photo's bare edges, or by
    the white of a shop's studio.
    """
    shrink = min(MAX_SIDE / max(view.frame.size), 1)
    width, height = (max(round(shrink * side), 1) for side in view.frame.size)
    photo = cv2.resize(view.frame.color, (width, height), interpolation=cv2.INTER_AREA)
    outline = _mask_on_white(photo)
    is_any_angle = outline is not None and rng.random() < ANY_ANGLE_SHARE
    degrees = (
        rng.uniform(-180, 180) if is_any_angle else rng.normal(0, 7 if outline is None else 14)
    )
    side = round(max(width, height) * (1.4 if outline is None else 1.8))
    warp = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    warp[:, 2] += np.array([side - width, side - height]) / 2
    size, whole = (side, side), Box(0, 0, side, side)
    if outline is None:
        color = cv2.warpAffine(photo, warp, size, borderMode=cv2.BORDER_REFLECT)
        box = whole.resized(*rng.uniform(0.72, 1, 2) * (width, height))
    else:
        color = cv2.warpAffine(photo, warp, size, borderValue=(255, 255, 255))
        outline = cv2.warpAffine(outline, warp, size)
        # What is outside darkens the surface, so that shadows stay.
        ground = cv2.multiply(color, backgrounds.surface(size, rng), scale=1 / 255)
        thing = cv2.convertScaleAbs(color, alpha=rng.uniform(0.7, 1))
        alpha = (cv2.blur(outline, (3, 3)) / np.float32(255)) ** 2
        color = cv2.blendLinear(thing, ground, alpha, 1 - alpha)
        box = Box(*cv2.boundingRect(outline))
        if rng.random() < 0.55:  # As someone would frame a photo of it.
            box = box.resized(*rng.uniform(1, 1.35, 2) * max(box.width, box.height))
    to_canvas = np.array([*warp, (0, 0, 1)]) @ np.diag([shrink, shrink, 1])
    return TrainingView(Frame(color), box, to_sample=view.to_sample @ np.linalg.inv(to_canvas))


def _mask_on_white(photo: np.ndarray) -> np.ndarray | None:
    """255 on the thing. None if it isn't on white, or too pale to be told from it."""
    darkest = np.minimum(np.minimum(photo[..., 0], photo[..., 1]), photo[..., 2])
    is_white = darkest >= WHITE
    if np.concatenate([*is_white[[0, -1]], *is_white.T[[0, -1]]]).mean() < 0.6:
        return None
    _, gaps, sizes, _ = cv2.connectedComponentsWithStats(is_white.view(np.uint8), connectivity=4)
    is_thing = ~is_white | (sizes[:, cv2.CC_STAT_AREA] < MIN_GAP * is_white.size)[gaps]
    if is_thing.mean() < 0.02 or np.mean(darkest[is_thing] > PALE) > 0.35:
        return None
    return is_thing.view(np.uint8) * 255
