"""Random colours, prints and gloss for each finish."""

from __future__ import annotations

import string
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from simulation.shapes import Part, log_uniform
from triathlon_ros.rendering.textures import any_photo, surface, waves

# The side of every texture, in pixels.
PAGE = 384
PHOTO_SETS = ('household', 'rooms', 'strangers')
CARDBOARD = np.array([175, 140, 100])


@dataclass(frozen=True, eq=False)
class Material:
    """`uv` has a row for each corner of each face. Beyond 0..1 the texture is mirrored."""

    texture: np.ndarray
    uv: np.ndarray
    gloss: float
    shininess: float
    metallic: float = 0.0


def read_photos(data: Path, count: int = 600) -> list[np.ndarray]:
    """The same training photos of each set, in every run."""
    paths = []
    for name in PHOTO_SETS:
        found = sorted((data / name / 'train').glob('*/*.jpg'))
        paths += found[:: len(found) // count + 1]
    return [np.asarray(cv2.imread(str(path)))[..., ::-1].copy() for path in paths]


def random_material(part: Part, photos: Sequence[np.ndarray], rng: Generator) -> Material:
    """A finish may end in a number, to set two parts of one kind apart."""
    finish = part.finish.split()[0]
    gloss, shininess = 0.5 * rng.random() ** 2, log_uniform(8, 200, rng)
    if finish == 'part':
        finish = 'metal' if rng.random() < 0.3 else 'plastic'
    if part.texture is not None and part.uv is not None:
        return Material(_page(part.texture), part.uv, gloss / 2, shininess)
    if finish in ('print', 'foil', 'poster'):
        return Material(*_package(part, photos, rng), gloss + 0.3 * (finish == 'foil'), shininess)
    if finish == 'label':
        return Material(*_label(part, photos, rng), gloss, shininess)
    if finish in ('table', 'wall', 'fabric'):
        texture = surface([], rng)
        if rng.random() < (0.55 if finish == 'wall' else 0.07):
            texture = any_photo(photos, (PAGE, PAGE), rng)
        elif rng.random() < 0.12:
            texture = _dotted(texture, rng)
        elif rng.random() < 0.25:
            pale = rng.uniform(120, 235) + rng.normal(0, 8) * np.array([1, 0, -1])
            texture = _mottled(pale, 0.01, 30, rng)
        elif finish == 'fabric' and rng.random() < 0.6:
            texture = _mottled(_color(rng), rng.uniform(0.03, 0.2), 1.5, rng)
        side = {'table': 0.7, 'wall': 2.0, 'fabric': 0.4}[finish] * log_uniform(0.5, 2, rng)
        uv = _projected(part)[0] / side + rng.random(2)
        return Material(_page(texture), uv, gloss * 0.5 * (finish == 'table'), shininess)
    color = {
        'metal': rng.uniform(90, 230) * np.array([(1, 1, 1), (1, 0.85, 0.5)])[int(gloss > 0.4)],
        'paper': rng.uniform(205, 245) + rng.normal(0, 4, 3),
        'cardboard': CARDBOARD * rng.uniform(0.7, 1.2) + rng.normal(0, 5, 3),
    }.get(finish, _color(rng))
    texture = _mottled(color, 0.05 * rng.random() ** 2, log_uniform(2, 40, rng), rng)
    uv = _projected(part)[0] / 0.3 + rng.random(2)
    if finish == 'metal':
        return Material(texture, uv, 0.3 + gloss, shininess, rng.uniform(0.4, 0.9))
    return Material(texture, uv, gloss * (1 if finish == 'plastic' else 0.1), shininess)


def _color(rng: Generator) -> np.ndarray:
    """In 0..255. Greys, reds, yellows and blues are the commonest, as they are in a warehouse."""
    if rng.random() < 0.35:
        return (rng.choice([25, 55, 130, 205, 235]) + rng.normal(0, 5, 3)).clip(0, 255)
    hue = rng.choice([0, 12, 25, 105, 110, rng.uniform(40, 100), rng.uniform(0, 180)])
    hsv = np.array([[(rng.normal(hue, 3) % 180, *rng.uniform((70, 70), 250))]], np.uint8)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0, 0].astype(float)


def _page(picture: np.ndarray) -> np.ndarray:
    return cv2.resize(picture, (PAGE, PAGE), interpolation=cv2.INTER_AREA)


def _mottled(color: np.ndarray, strength: float, grain: float, rng: Generator) -> np.ndarray:
    shade = 1 + strength * waves((PAGE, PAGE), grain, grain, rng)
    return cv2.merge([cv2.convertScaleAbs(shade, alpha=float(each)) for each in color])


def _dotted(texture: np.ndarray, rng: Generator) -> np.ndarray:
    """With a grid of holes, dots or markers."""
    texture = _mottled(_color(rng), 0.02, 30, rng) if rng.random() < 0.6 else _page(texture)
    pitch = PAGE // int(rng.choice([6, 8, 12, 16, 24]))
    radius, is_round = int(pitch * rng.uniform(0.1, 0.36)) + 1, rng.random() < 0.7
    ink = (_color(rng) if rng.random() < 0.35 else np.full(3, rng.uniform(5, 50))).tolist()
    for x, y in product(range(pitch // 2, PAGE, pitch), repeat=2):
        if is_round:
            cv2.circle(texture, (x, y), radius, ink, -1, cv2.LINE_AA)
        else:
            corner = rng.normal((x, y), radius / 2).astype(int).tolist()
            cv2.rectangle(texture, (x - radius, y - radius), (x + radius, y + radius), ink, -1)
            cv2.rectangle(texture, (x, y), corner, [230] * 3, -1)
    return texture


def _projected(part: Part) -> tuple[np.ndarray, np.ndarray]:
    """Each face's corners as seen along the axis nearest to its normal, and that axis."""
    axes = np.abs(part.crosses).argmax(axis=1)
    others = np.array([(1, 2), (0, 2), (0, 1)])[axes]
    return np.take_along_axis(part.vertices[part.faces], others[:, None], axis=2), axes


def _package(
    part: Part, photos: Sequence[np.ndarray], rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A texture with a cell for each of six sides, and the coordinates in it."""
    palette, extent = _palette(rng), np.ptp(part.vertices, axis=0)
    rows = []
    for axis in range(3):
        sides = [_artwork(np.delete(extent, axis), palette, photos, rng) for _ in range(2)]
        cell = PAGE // 2, PAGE // 3
        rows.append(np.hstack([cv2.resize(x, cell, interpolation=cv2.INTER_AREA) for x in sides]))
    vertices = (part.vertices - part.vertices.min(axis=0)) / extent
    axes = np.abs(part.crosses).argmax(axis=1)
    longer_first = np.array([[i for i in np.argsort(-extent) if i != axis] for axis in range(3)])
    within = np.take_along_axis(vertices[part.faces], longer_first[axes][:, None], axis=2)
    cells = np.column_stack([part.crosses[np.arange(len(axes)), axes] > 0, axes])
    return np.vstack(rows), (cells[:, None] + 0.01 + 0.98 * within) / (2, 3)


def _label(
    part: Part, photos: Sequence[np.ndarray], rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A texture that wraps around z, with a print on the front and the back."""
    palette, (width, _, height) = _palette(rng), np.ptp(part.vertices, axis=0)
    texture = np.full((PAGE, PAGE, 3), palette[rng.integers(2)], np.uint8)
    top, bottom = (PAGE * rng.uniform((0, 0.55), (0.25, 1))).astype(int)
    if rng.random() < 0.4:
        top, bottom = 3, PAGE - 3
    artwork = _artwork(np.array([1.5 * width, height]), palette, photos, rng)
    upright = np.rot90(artwork) if height > 1.5 * width else artwork
    texture[top:bottom] = cv2.resize(upright, (PAGE, bottom - top))
    x, y, z = part.vertices[part.faces].transpose(2, 0, 1)
    return texture, np.stack([np.abs(np.arctan2(y, x)) / np.pi, (z - z.min()) / height], axis=-1)


def _palette(rng: Generator) -> list[list[float]]:
    """A package's sides share a few colours, the first of them most."""
    white, ink = np.full(3, rng.uniform(215, 250)), np.full(3, 25.0)
    ground = white if rng.random() < 0.2 else _color(rng)
    return [each.tolist() for each in (ground, _color(rng), _color(rng), white, ink)]


def _artwork(
    size: np.ndarray, palette: list[list[float]], photos: Sequence[np.ndarray], rng: Generator
) -> np.ndarray:
    """One side of a package, lying on its longer edge: fields, photos, small print and a name."""
    width, height = 256, max(int(256 * size.min() / size.max()), 16)
    picture = np.empty((height, width, 3), np.uint8)
    cv2.rectangle(picture, (0, 0), (width, height), palette[int(rng.random() < 0.15)], -1)

    def color() -> list[float]:
        return palette[rng.integers(len(palette))]

    def point() -> list[int]:
        return rng.integers((width, height)).tolist()

    def write(at: Sequence[int], letters: int, scale: float, ink: list[float]) -> None:
        word = ''.join(rng.choice(list(string.ascii_letters + '    '), letters))
        font = int(rng.integers(8))
        cv2.putText(picture, word, at, font, scale, ink, 1 + int(2 * scale), cv2.LINE_AA)

    for element in rng.integers(7, size=rng.integers(3, 11)):
        (x, y), (across, down) = point(), point()
        patch = picture[y // 2 : y // 2 + down + 8, x // 2 : x // 2 + across + 8]
        if element == 0:
            cv2.rectangle(picture, (x, 0), (x + across, height), color(), -1)
        elif element == 1:
            cv2.rectangle(picture, (0, y), (width, y + down // 2), color(), -1)
        elif element == 2:
            axes, angle = (across // 2, down // 2), rng.normal(0, 25)
            cv2.ellipse(picture, (x, y), axes, angle, 0, 360, color(), -1, cv2.LINE_AA)
        elif element in (3, 4):
            patch[:] = any_photo(photos, (patch.shape[1], patch.shape[0]), rng)
        elif element == 5:
            ink = color()
            for line in range(y // 2, y // 2 + min(down, 70), 9):
                write((x // 2, line), 4 + across // 8, 0.28, ink)
        else:
            bars = picture[y : y + 28, x : x + 44]
            bars[:] = rng.choice([30, 235], (bars.shape[1], 1), p=(0.4, 0.6))
    for _ in range(rng.integers(4)):
        scale = rng.uniform(0.2, 1) * min(height / 35, 1.8)
        at = int(rng.integers(width // 3)), int(rng.uniform(0.4, 0.9) * height)
        write(at, int(rng.integers(4, 10)), scale, palette[rng.integers(1, len(palette))])
    return picture
