"""Negative examples: things that are none of a task's labels, made from the task's own data."""

from __future__ import annotations

import string
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from triathlon_ros.frames.crop import crop_color
from triathlon_ros.frames.frame import Box, Frame, intersections, rows_of
from triathlon_ros.rendering.sensor import greyed, ruined
from triathlon_ros.rendering.textures import any_color, surface, waves
from triathlon_ros.training.augmentation import Backgrounds, TrainingView, clutter, rolled

MAX_OVERLAP = 0.3  # of the smaller box
ATTEMPTS = 30
RUINED_SIZE = (128, 128)
# Of the picture's sides.
CLOSE_UP_SIDE = (0.06, 0.28)
# Of made-up depth: its middle in metres, and how many times further its far end is than its near.
DISTANCE, DEPTH_RATIO = (0.4, 6), (1.05, 5)
# Of patterns.
SIDE = 256
SIZE = (SIDE, SIDE)
LETTERS = [*string.ascii_lowercase * 3, *string.ascii_uppercase, *string.digits, *' ' * 20]
GREY_SHARE = 0.3


@dataclass(frozen=True)
class Negatives:
    count: int = 0
    close_ups: float = 0.0  # a share of them
    ruined: float = 0.0  # and of the others
    patterns: float = 0.0  # and of those that are left

    def view(self, own: TrainingView, backgrounds: Backgrounds, rng: Generator) -> TrainingView:
        if self.close_ups and rng.random() < self.close_ups:
            return _close_up(own, rng)
        if self.ruined and rng.random() < self.ruined:
            return _ruined(own, rng)
        if self.patterns and rng.random() < self.patterns:
            return _alone(own, _pattern(own.frame.color, rng), rng)
        return _other_thing(own, backgrounds, rng)


def _other_thing(view: TrainingView, backgrounds: Backgrounds, rng: Generator) -> TrainingView:
    if view.silhouette is not None:
        view = rolled(view, rng.uniform(0, 2 * np.pi))
        if rng.random() < 0.6:
            return backgrounds.behind(_impostor(view, backgrounds, rng), rng)
        return _instead_of(view, backgrounds.picture(view.frame.size, rng), rng)
    if view.things and rng.random() < 0.9:
        box = _unlabelled_box(view, rng)
        if box is not None:
            return TrainingView(view.frame, box)
    return _instead_of(view, _meaningless(view.frame, rng), rng)


def _close_up(view: TrainingView, rng: Generator) -> TrainingView:
    """Too little of a place to tell which it is."""
    box, side = view.box, np.exp(rng.uniform(*np.log(CLOSE_UP_SIDE)))
    x, y = rng.uniform(0, 1 - side, 2) * (box.width, box.height)
    return TrainingView(view.frame, Box(box.x + x, box.y + y, side * box.width, side * box.height))


def _ruined(view: TrainingView, rng: Generator) -> TrainingView:
    window = view.box.resized(1.2 * view.box.width, 1.2 * view.box.height)
    crop = crop_color(view.frame, window.clipped(*view.frame.size), RUINED_SIZE)
    return _alone(view, (255 * ruined(crop / np.float32(255), rng)).astype(np.uint8), rng)


def _alone(view: TrainingView, color: np.ndarray, rng: Generator) -> TrainingView:
    """A picture in place of the view's box and the little around it."""
    frame = Frame(color, None if view.frame.depth is None else np.ones(color.shape[:2]))
    return _instead_of(
        TrainingView(frame, frame.whole.resized(*np.divide(frame.size, 1.2))), color, rng
    )


def _unlabelled_box(view: TrainingView, rng: Generator) -> Box | None:
    """A box of the same size that shares little with any labelled one."""
    like, labelled = view.box, rows_of([thing.box for thing in view.things])
    smaller_areas = labelled[:, 2:].prod(axis=1).clip(max=like.width * like.height).clip(min=1)
    for _ in range(ATTEMPTS):
        x, y = rng.uniform((0, 0), np.subtract(view.frame.size, (like.width, like.height)))
        box = Box(int(x), int(y), like.width, like.height)
        if (intersections(rows_of([box]), labelled) / smaller_areas < MAX_OVERLAP).all():
            return box
    return None


def _impostor(view: TrainingView, backgrounds: Backgrounds, rng: Generator) -> TrainingView:
    """Another thing, pasted as the real ones are, so that the seam gives nothing away."""
    width, height = size = view.frame.size
    texture = backgrounds.picture(size, rng) if rng.random() < 0.3 else view.frame.color
    keeps_colors = texture is view.frame.color and rng.random() < 0.5
    if not keeps_colors:
        hsv = cv2.cvtColor(texture, cv2.COLOR_RGB2HSV_FULL)
        hsv[..., 0] += np.uint8(rng.integers(256))
        hsv[..., 1] = hsv[..., 1] * rng.random() ** 0.7
        texture = cv2.convertScaleAbs(
            cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL), alpha=rng.uniform(0.6, 2.2)
        )
    # Melting the shape teaches that the right colours alone don't make the object.
    melt = rng.normal(0, 0.11 * width, (6, 6, 2)).astype(np.float32)
    grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    grid += cv2.resize(melt, size, interpolation=cv2.INTER_CUBIC)
    color, outline = (
        cv2.remap(image, grid[..., 0], grid[..., 1], cv2.INTER_LINEAR)
        for image in (texture, np.asarray(view.silhouette, np.uint8))
    )
    box = Box(*cv2.boundingRect(outline)) if outline.any() else view.box
    depth = view.frame.depth
    if depth is not None:
        depth = cv2.remap(depth, grid[..., 0], grid[..., 1], cv2.INTER_NEAREST)
    return TrainingView(Frame(color, depth), box, silhouette=outline > 0)


def _meaningless(frame: Frame, rng: Generator) -> np.ndarray:
    """Abstract shapes, static, or a lens smeared past recognition."""
    choice = rng.integers(3)
    if choice == 0:
        return clutter(frame.size, rng)
    if choice == 1:
        small = rng.integers(0, 256, (*rng.integers(8, 200, 2), 3), np.uint8)
    else:
        small = cv2.resize(
            frame.color, rng.integers(2, 7, 2).tolist(), interpolation=cv2.INTER_AREA
        )
    return cv2.resize(small, frame.size, interpolation=cv2.INTER_CUBIC)


def _instead_of(view: TrainingView, color: np.ndarray, rng: Generator) -> TrainingView:
    """With depth of its own: the sample's would teach a depth stream that its label is "none"."""
    if view.frame.depth is None:
        return TrainingView(Frame(color), view.box)
    distance, spread = (rng.uniform(*np.log(limits)) for limits in (DISTANCE, DEPTH_RATIO))
    height_map = cv2.resize(color[..., 0], view.frame.depth.shape[::-1]) / np.float32(255) - 0.5
    return TrainingView(
        Frame(color, np.exp(distance + spread * height_map, dtype=np.float32)), view.box
    )


def _pattern(photo: np.ndarray, rng: Generator) -> np.ndarray:
    """A page, rows of one thing or a bare surface, as a camera sees it.

    Without these, a network takes text for bookshelves, and dots for keys.
    """
    choice = rng.random()
    flat = _page(rng) if choice < 0.35 else _rows(photo, rng) if choice < 0.7 else _ground(rng)
    corners = SIDE * np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float32)
    slanted = corners + rng.normal(0, 0.15 * SIDE * rng.random() ** 2, (4, 2)).astype(np.float32)
    warp = cv2.getPerspectiveTransform(corners, slanted)
    seen = cv2.warpPerspective(flat, warp, SIZE, borderMode=cv2.BORDER_REFLECT)
    light = np.exp(0.25 * rng.random() * waves(SIZE, SIDE, SIDE, rng))[..., None]
    seen = cv2.GaussianBlur(
        (seen * light).clip(0, 255).astype(np.uint8), (0, 0), rng.uniform(0.3, 1.2)
    )
    return greyed(seen) if rng.random() < GREY_SHARE else seen


def _ground(rng: Generator) -> np.ndarray:
    return cv2.resize(surface((), rng), SIZE)


def _page(rng: Generator) -> np.ndarray:
    paper = any_color(rng) if rng.random() < 0.25 else np.full(3, rng.uniform(130, 250))
    page, line = np.full((*SIZE, 3), paper, np.uint8), int(np.exp(rng.uniform(2, 3.9)))
    ink = (paper * rng.uniform(0, 0.5) if paper.mean() > 100 else 255 - paper).tolist()
    font, left = int(rng.integers(8)), int(rng.integers(-10, 30))
    for bottom in range(line, SIDE + line, line):
        if rng.random() < 0.9:
            words = ''.join(rng.choice(LETTERS, int(rng.uniform(1, 3) * SIDE / line) + 1))
            thickness = 1 + line // 25
            cv2.putText(page, words, (left, bottom), font, line / 36, ink, thickness, cv2.LINE_AA)
    return page


def _rows(photo: np.ndarray, rng: Generator) -> np.ndarray:
    """Of discs or tiles, which are plain or show a scrap of the photo."""
    picture, step = _ground(rng), int(rng.integers(20, 70))
    side, frame = int(step * rng.uniform(0.45, 0.9)), Frame(photo)
    scrap = Box(*rng.uniform(0, 0.8, 2) * frame.size, *0.2 * np.array(frame.size))
    share = rng.random()
    face = share * crop_color(frame, scrap, (side, side)) + (1 - share) * any_color(rng)
    inside = cv2.getStructuringElement(
        rng.choice([cv2.MORPH_ELLIPSE] * 2 + [cv2.MORPH_RECT]), (side, side)
    )
    disorder = rng.random() * (step - side) + 1
    for corner in np.ndindex(SIDE // step, SIDE // step):
        top, left = (step * np.array(corner) + rng.uniform(0, disorder, 2)).astype(int)
        shaded = (face * rng.uniform(0.8, 1.1)).clip(0, 255).astype(np.uint8)
        picture[top : top + side, left : left + side][inside > 0] = shaded[inside > 0]
    return picture
