"""Made-up things without number: cans, boxes, fruit, sticks, bowls, and parts stuck on them."""

from __future__ import annotations

import math
import string

import cv2
import numpy as np
import trimesh
from numpy.random import Generator
from PIL import Image

from triathlon_ros.frames.transforms import about_axis
from triathlon_ros.rendering.mesh import Mesh

AROUND, ALONG, TEXTURE = 24, 16, 64
_CORNERS = np.arange((ALONG + 2) * (AROUND + 1)).reshape(ALONG + 2, -1)[:-1, :-1].reshape(-1, 1)
_FACES = (_CORNERS + np.array([0, 1, AROUND + 2, 0, AROUND + 2, AROUND + 1])).reshape(-1, 3)
FORMS = {'can': 0.2, 'box': 0.15, 'fruit': 0.17, 'stick': 0.2, 'tool': 0.18, 'bowl': 0.1}


def look_alikes(pictures: list[np.ndarray], rng: Generator) -> list[Mesh]:
    """A thing, one of its shape in partly other colours, and one of another shape in its own."""
    form = rng.choice([*FORMS], p=[*FORMS.values()])
    shape, palette, seed = _shape(form, rng), [_color(rng) for _ in range(4)], rng.integers(2**32)
    paint = _paint(form, palette, pictures, np.random.default_rng(seed))
    other = paint
    while np.abs(other - paint).max(axis=2).clip(max=90).mean() < 14:
        palette[rng.integers(4)] = _color(rng)
        seed = seed if rng.random() < 0.75 else rng.integers(2**32)
        other = _paint(form, palette, pictures, np.random.default_rng(seed))
    reshaped = _shape(form if rng.random() < 0.6 else rng.choice([*FORMS]), rng)
    return [_mesh(shape, paint), _mesh(shape, other), _mesh(reshaped, paint)]


def _shape(form: str, rng: Generator) -> list[np.ndarray]:
    parts = [_part(form, rng)]
    if form in ('stick', 'tool') and rng.random() < 0.2:
        parts.append(parts[0] * (-1, 1, 1) @ about_axis((0, 1, 0), rng.uniform(0.1, 0.7)))
    for _ in range(rng.choice(4, p=(0.6, 0.22, 0.1, 0.08))):
        extra = _part(rng.choice(['ring', 'ring', *FORMS]), rng) * rng.uniform(0.15, 0.5)
        turn = about_axis(np.eye(3)[rng.integers(3)], rng.integers(4) * math.pi / 2)
        parts.append(extra @ turn + rng.choice(parts[0].reshape(-1, 3)))
    lies = rng.random() < {'stick': 0.9, 'tool': 0.9, 'bowl': 0, 'fruit': 0.5}.get(form, 0.2)
    return [part @ about_axis((1, 0, 0), lies * math.pi / 2) for part in parts]


def _part(form: str, rng: Generator) -> np.ndarray:
    """A grid of rings along z, whose greatest side is about 1."""
    along = (1 - np.cos(np.linspace(0, math.pi, ALONG))) / 2
    knots = rng.integers(3, 8)
    wobble = np.interp(along, np.linspace(0, 1, knots), rng.normal(0, 1, knots))
    radius, flatness, squareness, bend, height = np.ones(ALONG), 1.0, 2.0, 0.0, 1.0
    if form == 'can':
        neck = np.interp(along, np.sort(rng.uniform(0.5, 1, 2)), (1, rng.uniform(0.25, 1.2)))
        radius = rng.uniform(0.14, 0.5) * np.exp(wobble * 0.2 * rng.random() ** 2)
        radius *= neck if rng.random() < 0.5 else 1
    elif form == 'box':
        radius *= rng.uniform(0.15, 0.5) * np.exp(wobble * 0.2 * rng.random() ** 4)
        flatness, squareness = rng.uniform(0.08, 1), rng.choice([4, 30, 30])
    elif form == 'fruit':
        radius = np.sqrt(along * (1 - along)) * np.exp(wobble * rng.uniform(0, 0.2))
        radius *= 1.1 - 0.6 * rng.random() ** 2
        flatness, squareness = 1 - 0.5 * rng.random() ** 3, 2 + rng.random() ** 4
    elif form == 'stick':
        radius = 0.025 * 5 ** rng.random() * np.exp(wobble * rng.uniform(0, 0.3))
        radius *= (along * (1 - along) * 4) ** rng.uniform(0, 0.3)
        bend = rng.uniform(0.5, 2) * (rng.random() < 0.2)
    elif form == 'tool':
        radius = rng.uniform(0.03, 0.09) * np.exp(wobble * rng.uniform(0.2, 0.7))
        flatness, squareness = rng.uniform(0.1, 0.7), rng.uniform(2, 5)
    elif form == 'bowl':
        foot, height = rng.uniform(0.15, 0.4), 0.06 * 20 ** rng.random()
        radius = foot + (0.5 - foot) * along ** rng.uniform(0.4, 1.2)
    else:
        radius, bend, height = radius * rng.uniform(0.04, 0.14), 2 * math.pi, 2.5
    # A ring of no width closes each end; a bowl stays open.
    radius = np.concatenate([[0], radius, [radius[-1] if form == 'bowl' else 0]])[:, None]
    angle = np.linspace(0, 2 * math.pi, AROUND + 1)
    cos, sin = np.cos(angle), np.sin(angle)
    radius = radius / (np.abs(cos) ** squareness + np.abs(sin) ** squareness) ** (1 / squareness)
    x, y = radius * cos, radius * sin * flatness
    z = np.broadcast_to(np.pad(along, 1, 'edge')[:, None] - 0.5, x.shape) * height
    if bend:
        reach, turn = height / bend + x, z / height * bend
        x, z = reach * np.cos(turn) - height / bend, reach * np.sin(turn)
    return np.dstack([x, y, z])


def _color(rng: Generator) -> np.ndarray:
    if rng.random() < 0.4:
        return rng.choice([25, 40, 90, 150, 200, 235]) * np.exp(rng.normal(0, 0.03, 3))
    hsv = rng.uniform((0, 0.35, 60), (360, 1, 255)).astype(np.float32)
    hsv[0] = rng.uniform(-15, 70) % 360 if rng.random() < 0.3 else hsv[0]
    return cv2.cvtColor(hsv[None, None], cv2.COLOR_HSV2RGB)[0, 0]


def _paint(
    form: str, palette: list[np.ndarray], pictures: list[np.ndarray], rng: Generator
) -> np.ndarray:
    paint = np.full((TEXTURE, TEXTURE, 3), palette[0].clip(0, 255), np.uint8)
    for color in palette[1 : rng.integers(1, 2 if form == 'fruit' else 5)]:
        width = rng.integers(4, 26)
        start = rng.choice(np.array([0, TEXTURE - width, rng.integers(TEXTURE - width)]))
        paint[start : start + width] = color.clip(0, 255)
    is_printed = rng.random() < (0.75 if form in ('can', 'box') else 0.1)
    for _ in range(rng.integers(2, 8) * is_printed):
        x, y, width, height = rng.integers((0, 8, 8, 8), (50, 44, 30, 30)).tolist()
        patch, ink = paint[y : y + height, x : x + width], palette[rng.integers(1, 4)].tolist()
        if rng.random() < 0.4:
            picture = pictures[rng.integers(len(pictures))]
            patch[:] = cv2.resize(picture, patch.shape[1::-1], interpolation=cv2.INTER_AREA)
        else:
            word = ''.join(rng.choice([*string.ascii_letters], 4))
            cv2.putText(paint, word, (x, y + 8), 0, rng.uniform(0.25, 0.6), ink, width // 16 + 1)
    blush = cv2.resize(rng.normal(0, 1, (4, 5)), paint.shape[:2], interpolation=cv2.INTER_CUBIC)
    blush = blush.clip(0, 1)[..., None] * (rng.random() < (0.5 if form == 'fruit' else 0.05))
    grain = rng.normal(1, 0.15 * rng.random() ** 3, (TEXTURE, TEXTURE, 1))
    return ((paint + (palette[1] - paint) * blush) * grain).clip(0, 255)


def _mesh(parts: list[np.ndarray], paint: np.ndarray) -> Mesh:
    along = (1 - np.cos(np.linspace(0, math.pi, ALONG))) / 2
    uv = np.dstack(np.meshgrid(np.linspace(0, 1, AROUND + 1), np.pad(along, 1, 'edge'))) * 0.99
    # The parts that are stuck on take the colour of one end.
    uvs = [uv.reshape(-1, 2) * (1, 0.05 if number else 1) for number in range(len(parts))]
    faces = np.vstack([_FACES + number * len(uvs[0]) for number in range(len(parts))])
    image = Image.fromarray(paint.astype(np.uint8))
    visual = trimesh.visual.TextureVisuals(np.vstack(uvs), image=image)
    vertices = np.vstack([part.reshape(-1, 3) for part in parts])
    return Mesh(trimesh.Trimesh(vertices, faces, visual=visual, process=False))
