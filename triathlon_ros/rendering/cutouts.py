"""Pictures of single things, to paste. Pasting one takes a tenth of the time of rendering it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.transforms import about_axis
from triathlon_ros.rendering.mesh import Light, Mesh, Placement, looking_from, render
from triathlon_ros.rendering.scenes import at_rest, hull_of
from triathlon_ros.rendering.shapes import any_kind, made_up
from triathlon_ros.rendering.textures import any_color, waves

SIDE = 176
ELEVATIONS = (math.radians(12), math.radians(90))
UPRIGHT_SHARE = 0.55
LEANING_SHARE = 0.08


@dataclass(frozen=True, eq=False)
class Cutout:
    """Places are in its own pixels."""

    pixels: np.ndarray  # red, green and blue times the opacity, and the opacity
    metres: float  # of a pixel
    footprint: np.ndarray  # the corners of the part of the table that it takes up
    elevation: float | None = None  # of the camera above the table; None fits any
    is_flat: bool = False  # so it may be turned any way, and lies under its neighbours
    top: np.ndarray | None = None  # where another thing can lie on it
    height_map: np.ndarray | None = None  # metres behind the middle of its footprint
    is_clear: bool = False
    label: str = ''


def of_mesh(mesh: Mesh, upright: np.ndarray, rng: Generator, stands: bool = False) -> Cutout:
    """`upright` turns the mesh so that z is up. Unless it `stands`, it may lie on any side."""
    rotation = about_axis((0, 0, 1), rng.uniform(0, 7)) @ upright
    if not stands and rng.random() > UPRIGHT_SHARE:
        rotation = at_rest(mesh, rng)
    if rng.random() < LEANING_SHARE:
        rotation = about_axis(np.append(rng.normal(size=2), 0), rng.uniform(0, 0.7)) @ rotation
    elevation, distance = rng.uniform(*ELEVATIONS), rng.uniform(5, 12) * mesh.radius
    camera, focal = looking_from(0, elevation), SIDE * distance / (2.1 * mesh.radius)
    intrinsics = Intrinsics(focal, focal, (SIDE - 1) / 2, (SIDE - 1) / 2)
    placement = Placement(mesh, camera @ rotation, np.array([0, 0, distance]))
    paint = None if mesh.is_painted else any_color(rng) / 255
    empty = Frame(np.zeros((SIDE, SIDE, 3), np.uint8), None, intrinsics)
    frame, mask = render(empty, placement, Light.random(rng), paint)
    assert frame.depth is not None

    def in_picture(points: np.ndarray) -> np.ndarray:
        seen = points @ camera.T + placement.position
        return (focal * seen[:, :2] / seen[:, 2:] + intrinsics.cx).astype(np.float32)

    corners, sides, shares = hull_of(mesh)
    corners = corners @ rotation.T
    low, high = corners[:, 2].min(), corners[:, 2].max()
    has_top = (sides @ rotation[2] > 0.99) @ shares > 0.12
    return Cutout(
        np.dstack([frame.color, 255 * mask.astype(np.uint8)]),
        distance / focal,
        cv2.convexHull(in_picture(corners * (0.9, 0.9, 0) + (0, 0, low)))[:, 0],
        elevation,
        top=in_picture(np.array([[0, 0, high]]))[0] if has_top else None,
        height_map=np.where(mask, frame.depth - distance - low * camera[2, 2], 0).astype(
            np.float16
        ),
    )


def made_up_thing(photos: Sequence[np.ndarray], rng: Generator) -> Cutout:
    """Some are of glass or of steel."""
    kind = any_kind(rng)
    mesh = made_up(kind, photos, rng)
    cutout = of_mesh(mesh, np.eye(3), rng, stands=kind not in ('box', 'can', 'bottle', 'cup'))
    if rng.random() < {'cup': 0.3, 'bottle': 0.2, 'dish': 0.05}.get(kind, 0):
        return _of_glass(cutout, rng)
    if rng.random() < {'cutlery': 0.65, 'can': 0.08, 'dish': 0.1, 'cup': 0.1}.get(kind, 0):
        opacity = cutout.pixels[..., 3] / 255
        steel = rng.uniform(90, 180) + rng.uniform(25, 70) * _reflections(cutout, rng)
        return replace(cutout, pixels=_premultiplied(steel[..., None].repeat(3, 2), opacity))
    return cutout


def _reflections(cutout: Cutout, rng: Generator) -> np.ndarray:
    """Streaks that follow its shape."""
    rim = cv2.GaussianBlur(cutout.pixels[..., 3] / np.float32(255), (0, 0), rng.uniform(2, 6))
    return np.sin(rng.uniform(4, 12) * rim + 1.5 * waves((SIDE, SIDE), 16, 60, rng))


def _of_glass(cutout: Cutout, rng: Generator) -> Cutout:
    """It shows at its edges and in its glints."""
    assert cutout.height_map is not None
    mask = cutout.pixels[..., 3] > 0
    slope = (
        np.hypot(*np.gradient(np.where(mask, cutout.height_map, 1).astype(float))) / cutout.metres
    )
    edges = cv2.GaussianBlur((slope / 6).clip(0, 1), (0, 0), 1.2)
    streaks = _reflections(cutout, rng)
    opacity = rng.uniform(0.1, 0.3) + rng.uniform(0.4, 0.9) * edges + 0.3 * (streaks > 0.95)
    color = (rng.uniform(110, 190) + 90 * streaks)[..., None] * np.exp(rng.normal(0, 0.05, 3))
    return replace(cutout, pixels=_premultiplied(color, opacity.clip(0, 1) * mask), is_clear=True)


def of_photo(color: np.ndarray, opacity: np.ndarray, metres: float, is_flat: bool) -> Cutout:
    """`metres` is the size of a pixel. A thing that isn't flat stands on its lowest part."""
    left, top, width, height = cv2.boundingRect((opacity > 0.1).astype(np.uint8))
    pixels = _premultiplied(color, opacity)[top : top + height, left : left + width]
    points = np.argwhere(pixels[..., 3] > 25)[:, ::-1].astype(np.float32)
    if not is_flat:
        points[:, 1] = points[:, 1].clip(min=height - 0.6 * min(width, height))
    return Cutout(pixels.copy(), metres, cv2.convexHull(points)[:, 0], is_flat=is_flat)


def _premultiplied(color: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    whole = np.dstack([color.clip(0, 255), np.full(opacity.shape, 255)])
    return (whole * opacity[..., None]).astype(np.uint8)


# A frame that cut-outs are pasted into, which knows what shows of each.

NOBODY = 255
SHADOW_REACH = 0.35  # in sides of the thing


@dataclass(frozen=True)
class Pasted:
    label: str
    box: Box  # of what shows
    visible: float  # the share that shows


class Collage:
    def __init__(self, color: np.ndarray, depth: np.ndarray | None, rng: Generator) -> None:
        self.color, self.depth, self._rng = color.astype(np.float32), depth, rng
        self._owners = np.full(color.shape[:2], NOBODY, np.uint8)
        self._things: list[tuple[str, float]] = []  # with the area that each would have
        self._shadow = rng.normal((0, 0.02), 0.08), rng.uniform(0, 0.55), rng.uniform(0.01, 0.07)

    def add_outlined(self, label: str, mask: np.ndarray, area: float) -> None:
        """A thing that is in the picture already."""
        self._owners[mask] = len(self._things)
        self._things.append((label, area))

    def paste(self, cutout: Cutout, warp: np.ndarray, distance: float, tint: np.ndarray) -> None:
        """`warp` takes its pixels to the frame's, and `tint` is a matrix on its colours."""
        rows, columns = cutout.pixels.shape[:2]
        scale = float(np.sqrt(abs(np.linalg.det(warp[:, :2]))))
        x, y, width, height = cv2.boundingRect(cutout.pixels[..., 3])
        corners = [(a, b, 1) for a in (x, x + width) for b in (y, y + height)] @ warp.T
        side = scale * np.sqrt(width * height)
        margin, size = SHADOW_REACH * side + 2, self._owners.shape[::-1]
        first = (corners.min(axis=0) - margin).clip(0, size).astype(int)
        last = (corners.max(axis=0) + margin).clip(0, size).astype(int)
        if (last - first).min() < 2:
            return
        area, extent = np.s_[first[1] : last[1], first[0] : last[0]], (last - first).tolist()
        warp = np.column_stack([warp[:, :2], warp[:, 2] - first])
        # warpAffine doesn't average when it shrinks.
        source = cv2.GaussianBlur(cutout.pixels, (0, 0), max(0.4 / scale, 0.5))
        pixels = cv2.warpAffine(source, warp, extent).astype(np.float32)
        opacity = pixels[..., 3] / 255

        kept = (1 - opacity) * self._light_beside(opacity, side)
        own = cv2.transform(pixels, np.column_stack([tint, np.zeros(3)]))
        self.color[area] = self.color[area] * cv2.merge([kept] * 3) + own
        least = 0.07 if cutout.is_clear else 0.35
        shows = opacity > least
        self._owners[area][shows] = len(self._things)
        whole = np.count_nonzero(cutout.pixels[..., 3] > 255 * least) * scale**2
        self._things.append((cutout.label, max(whole, 1)))
        if self.depth is not None:
            height_map = (
                np.zeros((rows, columns)) if cutout.height_map is None else cutout.height_map
            )
            height_map = cv2.warpAffine(height_map.astype(np.float32), warp, extent)
            self.depth[area][shows] = 0 if cutout.is_clear else distance + height_map[shows]

    def _light_beside(self, opacity: np.ndarray, side: float) -> np.ndarray:
        """A cast shadow, and the darkness where a thing meets the table."""
        (offset, strength, softness), light = self._shadow, np.ones_like(opacity)
        contact = np.array([0, 0.025]), self._rng.uniform(0, 0.5), 0.025
        for shift, darkness, blur in ((offset.clip(-0.2, 0.2), strength, softness), contact):
            move = np.column_stack([np.eye(2), shift * side])
            shadow = cv2.warpAffine(opacity, move, opacity.shape[::-1])
            window = (2 * int(blur * side) + 3,) * 2
            light *= 1 - np.float32(darkness) * cv2.blur(cv2.blur(shadow, window), window)
        return light

    def things(self) -> list[Pasted]:
        shown = []
        for number, (label, area) in enumerate(self._things):
            mask = (self._owners == number).view(np.uint8)
            if pixels := cv2.countNonZero(mask):
                shown.append(Pasted(label, Box(*cv2.boundingRect(mask)), min(pixels / area, 1)))
        return shown
