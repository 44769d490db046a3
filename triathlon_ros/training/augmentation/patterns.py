"""Flat pictures that repeat. Untaught, a network takes print for bookshelves, and dots for keys."""

from __future__ import annotations

import string

import cv2
import numpy as np
from numpy.random import Generator

from triathlon_ros.frames.crop import crop_color
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.rendering.textures import any_color, surface, waves
from triathlon_ros.training.augmentation.sensor import greyed

SIDE = 256
SIZE = (SIDE, SIDE)
LETTERS = [*string.ascii_lowercase * 3, *string.ascii_uppercase, *string.digits, *' ' * 20]
GREY_SHARE = 0.3


def pattern(photo: np.ndarray, rng: Generator) -> np.ndarray:
    """A page, rows of one thing or a bare surface, as a camera sees it."""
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
