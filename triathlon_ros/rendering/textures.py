"""What tables, floors and packages look like: drawn at random, or made of photos."""

from __future__ import annotations

import string
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
from numpy.random import Generator, default_rng

SIDE = 384
PRINT_SIDE = 128
WOODS = np.array([(215, 180, 135), (170, 115, 70), (95, 55, 35), (225, 205, 175), (150, 135, 120)])
# A drawing takes longer to make than a training step on it, so there are only so many, all kept.
DRAWINGS, DRAWING_SIDE = 1024, 200


def waves(size: tuple[int, int], across: float, down: float, rng: Generator) -> np.ndarray:
    """Noise of about unit variance, smooth over `across` pixels in x and `down` in y."""
    shape = int(size[1] / down) + 2, int(size[0] / across) + 2
    return cv2.resize(rng.standard_normal(shape, np.float32), size, interpolation=cv2.INTER_CUBIC)


def any_color(rng: Generator) -> np.ndarray:
    """In 0..255. Black, white and grey are as common as they are in a home."""
    if rng.random() < 0.4:
        return (rng.choice([22, 50, 130, 205, 235]) + rng.normal(0, 6, 3)).clip(0, 255)
    hue_saturation_value = rng.uniform((0, 50, 70), (180, 255, 255)).astype(np.uint8)
    return cv2.cvtColor(hue_saturation_value[None, None], cv2.COLOR_HSV2RGB)[0, 0].astype(float)


def any_photo(photos: Sequence[np.ndarray], size: tuple[int, int], rng: Generator) -> np.ndarray:
    """A part of one, or of a drawing where there are none."""
    photo = photos[int(rng.integers(len(photos)))] if photos else drawing(rng)
    kept = (rng.uniform(0.6, 1) * np.array(photo.shape[:2])).astype(int).clip(min=1)
    top, left = rng.integers(photo.shape[:2] - kept + 1)
    return cv2.resize(photo[top : top + kept[0], left : left + kept[1]], size)


def surface(patches: Sequence[np.ndarray], rng: Generator) -> np.ndarray:
    """Wood, cloth, carpet, tiles or plain paint, from above. `patches` are photos of such."""
    size, choice = (SIDE, SIDE), rng.random()
    if patches and choice < 0.3:
        return any_photo(patches, (int(rng.integers(60, SIDE)),) * 2, rng)
    if choice < 0.52:
        color = WOODS[rng.integers(len(WOODS))] * np.exp(rng.normal(0, 0.06, 3))
        rings = np.sin(rng.uniform(2, 9) * waves(size, 250, rng.uniform(15, 60), rng))
        grain = waves(size, 50, 1.5, rng) + rng.random() * rings + waves(size, 200, 12, rng)
        picture = color * np.exp(rng.uniform(0.015, 0.13) * grain)[..., None]
    elif choice < 0.87:
        grain = sum(rng.random() ** 2 * waves(size, each, each, rng) for each in (1, 2, 5, 16))
        color = 0.6 * any_color(rng) + 0.4 * rng.uniform(20, 255)
        picture = color * np.exp(0.3 * rng.random() ** 2 * np.asarray(grain))[..., None]
    else:
        picture = _pattern(rng)
    if rng.random() < 0.25:
        step, shade = int(rng.integers(25, 200)), rng.choice([0.45, 0.7, 1.3])
        picture[step // 2 :: step] *= shade
        picture[:, step // 2 :: step] *= shade if rng.random() < 0.5 else 1
    picture = picture.clip(0, 255).astype(np.uint8)
    if rng.random() < 0.12:  # A cable, or a crack.
        headings = rng.uniform(0, 7) + np.cumsum(0.15 * waves((120, 1), 10, 1, rng)[0])
        steps = np.column_stack([np.cos(headings), np.sin(headings)])
        path = (rng.uniform(0, len(picture), 2) + 3 * steps.cumsum(axis=0)).astype(np.int32)
        cv2.polylines(picture, [path], False, [rng.choice([20.0, 20, 220])] * 3, 1, cv2.LINE_AA)
    return picture


def _pattern(rng: Generator) -> np.ndarray:
    """Checks, stripes, a repeated print, or the markers of a calibration board."""
    first, choice = any_color(rng), rng.random()
    second = first + rng.uniform(0.3, 1) * (any_color(rng) - first)
    if choice < 0.25:
        return cv2.resize(drawing(rng), (int(rng.integers(12, 45)),) * 2).astype(float)
    if choice < 0.5:
        cells = np.ones((8, 9, 8, 9))
        cells[:, 1:7, :, 1:7], cells[:, 2:6, :, 2:6] = 0, rng.integers(2, size=(8, 4, 8, 4))
        shares = cells.reshape(72, 72).repeat(3, 0).repeat(3, 1)
        first, second = np.full(3, 30), np.full(3, 220)
    else:
        stripes = np.sin(np.arange(SIDE) / rng.uniform(1, 9)) > rng.choice([0, 0, 0.8])
        across = np.add.outer(stripes / 2, stripes / 2), np.equal.outer(stripes, stripes)
        shares = (*across, np.tile(stripes, (SIDE, 1)))[rng.integers(3)]
    return first + shares[..., None] * (second - first)


def printed(ground: np.ndarray, photos: Sequence[np.ndarray], rng: Generator) -> np.ndarray:
    """One side of a package of this colour, with pictures, bands and words."""
    side = PRINT_SIDE
    picture = np.full((side, side, 3), ground, np.uint8)
    for _ in range(rng.integers(3)):
        width, height = rng.integers(side // 3, side + 1, 2).tolist()
        left, top = rng.integers(side - width + 1), rng.integers(side - height + 1)
        picture[top : top + height, left : left + width] = any_photo(photos, (width, height), rng)
    for top in rng.integers(-10, side, rng.integers(3)):
        picture[max(top, 0) : max(top + rng.integers(4, 45), 0)] = any_color(rng)
    for _ in range(rng.integers(5)):
        word = ''.join(rng.choice(list(string.ascii_letters), rng.integers(3, 12)))
        place, height = rng.integers((0, 10), (side // 3, side)).tolist(), rng.uniform(0.25, 1)
        font, color = int(rng.integers(5)), any_color(rng).tolist()
        cv2.putText(picture, word, place, font, height, color, 1 + int(2.5 * height), cv2.LINE_AA)
    return picture


def drawing(rng: Generator) -> np.ndarray:
    """Dead leaves: overlapping shapes at every scale, with the statistics of a natural picture."""
    return _drawing(int(rng.integers(DRAWINGS)))


@lru_cache(DRAWINGS)
def _drawing(number: int) -> np.ndarray:
    rng, size = default_rng(number), (DRAWING_SIDE, DRAWING_SIDE)
    count = int(rng.integers(10, 120))
    grey = rng.uniform(0, 255, (count + 1, 1))
    saturation = rng.uniform(0, 1, (count + 1, 1)) ** rng.uniform(0.5, 3)
    ground, *colors = (grey + saturation * (rng.uniform(0, 255, (count + 1, 3)) - grey)).tolist()
    picture = np.full((size[1], size[0], 3), ground, np.uint8)
    radii = np.sort(max(size) * 0.025 * 20 ** rng.uniform(0, 1, count) ** 2)[::-1]
    for radius, color in zip(radii, colors, strict=True):
        outline = blob(rng.uniform((0, 0), size), radius, rng)
        cv2.fillPoly(picture, [outline], color, cv2.LINE_AA)
    light = cv2.resize(rng.uniform(0.4, 1.1, (5, 5)).astype(np.float32), size)
    return cv2.GaussianBlur(cv2.convertScaleAbs(picture * light[..., None]), (0, 0), 0.8)


def blob(center: np.ndarray, radius: float, rng: Generator) -> np.ndarray:
    """The corners of a random polygon."""
    angles = np.sort(rng.uniform(0, 2 * np.pi, int(rng.integers(3, 14))))
    ring = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return (center + radius * ring @ rng.normal(np.eye(2), 0.35)).astype(np.int32)
