"""Augmentation that moves pixels. It acts on the frame, so colour and depth move together."""

from __future__ import annotations

import math
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from triathlon_ros.frames.crop import OUTSIDE_COLOR, crop_color, crop_depth
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.rotations import about_axis
from triathlon_ros.training.augmentation.view import View, spanning

# A rolled view holds the object and its surroundings, at this many pixels a side.
CANVAS_IN_BOXES = 2.0
CANVAS_SIDE = 160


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


def flipped(view: View) -> View:
    """The mirror image. It has no rotation: a mirrored object is another object."""
    frame = view.frame

    def mirrored(box: Box) -> Box:
        return replace(box, x=frame.size[0] - box.x - box.width)

    depth = None if frame.depth is None else cv2.flip(frame.depth, 1)
    return View(
        Frame(cv2.flip(frame.color, 1), depth),
        mirrored(view.box),
        silhouette=None if view.silhouette is None else view.silhouette[:, ::-1],
        things=tuple(replace(thing, box=mirrored(thing.box)) for thing in view.things),
        to_sample=view.to_sample @ [[-1, 0, frame.size[0]], [0, 1, 0], [0, 0, 1]],
    )


def without_context(view: View) -> View:
    """The box alone, as callers send it who crop for themselves."""
    size = max(round(view.box.width), 2), max(round(view.box.height), 2)
    depth = None if view.frame.depth is None else crop_depth(view.frame, view.box, size)
    frame = Frame(crop_color(view.frame, view.box, size), depth)
    to_sample = view.to_sample @ spanning(view.box) @ np.linalg.inv(spanning(frame.whole))
    return View(frame, frame.whole, view.rotation, to_sample=to_sample)


def rolled(view: View, angle: float) -> View:
    """The box's surroundings on a square canvas, turned about its ray by `angle` radians."""
    frame, box, size = view.frame, view.box, (CANVAS_SIDE, CANVAS_SIDE)
    scale = CANVAS_SIDE / (CANVAS_IN_BOXES * max(box.width, box.height))
    turn = about_axis((0, 0, 1), angle)
    linear = scale * turn[:2, :2]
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
    rotation = None if view.rotation is None else turn @ view.rotation
    to_sample = view.to_sample @ np.linalg.inv([*warp, (0, 0, 1)])
    return View(Frame(color, depth), tight, rotation, silhouette, to_sample=to_sample)
