"""Tables and floors, seen from any height, with cut-outs scattered, crowded and stacked on them.

A frame is made in three steps: `bare_table`, `lay_out` and `photographed`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.transforms import about_axis
from triathlon_ros.rendering.cutouts import Cutout
from triathlon_ros.rendering.mesh import looking_from
from triathlon_ros.rendering.textures import any_color, any_photo, surface, waves

SIZE = (512, 384)
# So many cut-outs are drawn, and the one that was seen from the most similar elevation is pasted.
CANDIDATES = 10
TABLELESS_SHARE = 0.12  # where a room fills the picture
STACKED_SHARE = 0.35  # in a crowd, of those for which there is a top to lie on
SHADOW_REACH = 0.35  # in sides of the thing
NOBODY = 255  # the owner of a pixel that shows no thing


@dataclass(frozen=True)
class Props:
    """What scenes are made of."""

    sources: Sequence[tuple[float, Sequence[Cutout]]]  # each with how often it is drawn from
    surfaces: Sequence[np.ndarray] = ()  # photos of bare ones
    rooms: Sequence[np.ndarray] = ()  # photos of what may lie behind a table
    # Of what the camera spans at the table, in metres.
    widths: tuple[float, float] = (0.45, 1.5)
    # Whether things keep their size and colour, which tell them apart.
    are_known: bool = False

    def cutout(self, elevation: float, rng: Generator) -> Cutout:
        shares = np.array([share for share, _ in self.sources])
        source = self.sources[rng.choice(len(shares), p=shares / shares.sum())][1]
        drawn = [source[index] for index in rng.integers(len(source), size=CANDIDATES)]
        return min(drawn, key=lambda each: abs((each.elevation or elevation) - elevation))


@dataclass(frozen=True, eq=False)
class Table:
    intrinsics: Intrinsics
    up: np.ndarray  # in the camera's axes
    height: float  # of the camera above it
    covers: np.ndarray  # the pixels that show it

    def seen_at(self, pixel: np.ndarray) -> tuple[float, float, float]:
        """Its distance there, the elevation that it is seen from, and how upright things lean."""
        ray = np.append((pixel - (self.intrinsics.cx, self.intrinsics.cy)) / self.intrinsics.fx, 1)
        slope, rise = max(-ray @ self.up, 0.05), self.up[:2] - ray[:2] * self.up[2]
        elevation = math.asin(min(slope / np.linalg.norm(ray), 1))
        return self.height / slope, elevation, math.atan2(rise[0], -rise[1])


def bare_table(props: Props, with_depth: bool, rng: Generator) -> tuple[Table, Collage]:
    focal, elevation = SIZE[0] * rng.uniform(0.8, 1.6), rng.uniform(0.3, 1.45)
    width = math.exp(rng.uniform(*np.log(props.widths)))
    intrinsics = Intrinsics(focal, focal, SIZE[0] / 2, SIZE[1] / 2)
    distance = width * focal / SIZE[0]
    camera = about_axis((0, 0, 1), rng.normal(0, 0.1)) @ looking_from(0, elevation)
    yaw = rng.normal(0, 0.15) if rng.random() < 0.5 else rng.normal()
    axes = camera @ about_axis((0, 0, 1), yaw)
    to_pixels = intrinsics.matrix() @ np.column_stack([width * axes[:, :2], (0, 0, distance)])

    def plane() -> np.ndarray:
        texture = surface(props.surfaces, rng)
        texture = np.ascontiguousarray(np.rot90(texture, int(rng.integers(2))))
        warp = to_pixels @ np.diag([*[1 / rng.uniform(250, 520)] * 2, 1])
        warp = warp @ [[1, 0, -texture.shape[1] / 2], [0, 1, -texture.shape[0] / 2], [0, 0, 1]]
        return cv2.warpPerspective(texture, warp, SIZE, borderMode=cv2.BORDER_REFLECT)

    # The table's outline, on a map that reaches two widths each way.
    plan = np.zeros((400, 400), np.uint8)
    first, last = (200 + 100 * sign * rng.uniform(0.22, 1.1, 2) for sign in (-1, 1))
    if rng.random() < 0.15:
        cv2.circle(plan, (200, 200), int(rng.integers(40, 80)), [255], -1, cv2.LINE_AA)
    else:
        cv2.rectangle(plan, first.astype(int).tolist(), last.astype(int).tolist(), [255], -1)
    top = cv2.warpPerspective(plan, to_pixels @ [[0.01, 0, -2], [0, 0.01, -2], [0, 0, 1]], SIZE)
    x, y = ((np.arange(side, dtype=np.float32) - side / 2) / focal for side in SIZE)
    slopes = -np.add.outer(y * camera[1, 2], x * camera[0, 2] + camera[2, 2]).astype(np.float32)
    covers = (top > 127) & (slopes > 0.08)

    is_floor = elevation > 0.6 and rng.random() < 0.4
    color = plane() if is_floor or rng.random() < 0.15 else any_photo(props.rooms, SIZE, rng)
    color = cv2.convertScaleAbs(color, alpha=rng.uniform(0.55, 1.2))
    if rng.random() < TABLELESS_SHARE:
        color = any_photo(props.rooms, SIZE, rng)
    else:
        edge = int(rng.integers(1, 16))
        color[edge:][covers[:-edge]] = 0.6 * any_color(rng)
        cv2.copyTo(plane(), covers.view(np.uint8), color)
    table = Table(intrinsics, camera[:, 2], distance * math.sin(elevation), covers)
    depth = None
    if with_depth:
        depth = table.height / slopes.clip(min=0.08)
        depth = np.where(covers, depth, (depth * rng.uniform(1.3, 2.5)).clip(max=4 * distance))
    return table, Collage(_unevenly_lit(color, rng), depth, rng)


def lay_out(table: Table, collage: Collage, props: Props, count: int, rng: Generator) -> None:
    """Paste up to so many things. In a crowd, each goes as near its middle as the others let it."""
    spots = 8.0 * np.argwhere(table.covers[::8, ::8])[:, ::-1]
    is_crowd, middles = rng.random() < 0.6, rng.normal(spots.mean(axis=0), 55, (2, 2))
    footprints: list[np.ndarray] = []
    tops: list[tuple[float, np.ndarray, float]] = []
    placed, cutout = [], None
    for _ in range(count):
        spot = rng.choice(middles) if is_crowd and rng.random() < 0.8 else rng.choice(spots)
        distance, elevation, lean = table.seen_at(spot)
        # Shelves and crates hold several of a kind.
        cutout = cutout if cutout and rng.random() < 0.08 else props.cutout(elevation, rng)
        zoom = table.intrinsics.fx / distance
        linear = _posed(cutout, zoom, elevation, lean, props.are_known, rng)
        foot = cutout.footprint.mean(axis=0)
        outline = ((cutout.footprint - foot) @ linear.T).astype(np.float32)
        area = cv2.contourArea(outline)
        if is_crowd and tops and area < 1.3 * tops[-1][2] and rng.random() < STACKED_SHARE:
            order, spot, _ = tops.pop()
            order, spot = order + 0.01, spot + rng.normal(0, 0.12 * math.sqrt(area), 2)
            distance -= len(cutout.pixels) * cutout.metres / 4
        elif (spot := _free_spot(spot, outline, footprints, table, rng)) is not None:
            footprints.append(outline + spot.astype(np.float32))
            order, distance = spot[1] - SIZE[1] * cutout.is_flat, table.seen_at(spot)[0]
        else:
            continue
        warp = np.column_stack([linear, spot - linear @ foot])
        if cutout.top is not None:
            tops.append((order, warp @ (*cutout.top, 1), area))
        placed.append((order, cutout, warp, distance))
    for _, cutout, warp, distance in sorted(placed, key=lambda each: each[0]):
        collage.paste(cutout, warp, distance, any_tint(props.are_known, rng))


def photographed(collage: Collage, intrinsics: Intrinsics | None, rng: Generator) -> Frame:
    """One light, haze, blur and sharpening over all, so that nothing tells what was pasted."""
    light = np.exp(rng.uniform(0, 0.15) * waves((32, 24), 6, 6, rng)).astype(np.float32)
    color = collage.color * cv2.merge([cv2.resize(light, SIZE)] * 3)
    color = cv2.GaussianBlur(color, (0, 0), rng.uniform(0.3, 0.9))
    sharpening, haze = rng.choice([0, rng.uniform(0, 1.2)]), 30 * rng.random() ** 2
    color = cv2.addWeighted(color, 1 + sharpening, cv2.blur(color, (5, 5)), -sharpening, haze)
    depth = collage.depth
    if depth is not None:
        depth = depth * (1 + rng.uniform(0, 0.003) * waves(SIZE, 3, 3, rng))
    return Frame(color.clip(0, 255).astype(np.uint8), depth, intrinsics)


def any_tint(is_known: bool, rng: Generator) -> np.ndarray:
    """A matrix on colours: another light, and for a thing that may be anything, another paint."""
    saturation = rng.uniform(0.6, 1.25) if is_known or rng.random() < 0.85 else rng.uniform(0, 0.4)
    tint = saturation * np.eye(3) + (1 - saturation) / 3
    if not is_known and rng.random() < 0.5:
        tint = rng.permutation(tint)
    brightness = 0.35 if not is_known and rng.random() < 0.06 else 1
    return brightness * np.exp(rng.normal(0, 0.17) + rng.normal(0, 0.04, (3, 1))) * tint


def _unevenly_lit(color: np.ndarray, rng: Generator) -> np.ndarray:
    """With the glare of lamps, and the shadows of things that are out of view."""
    small = SIZE[0] // 4, SIZE[1] // 4
    light = np.exp(rng.uniform(0, 0.22) * waves(small, 60, 60, rng))
    for strength in (-0.55, 0.7):
        if rng.random() < 0.35:
            across, down = rng.uniform(10, 60, 2)
            patches = waves(small, across, down, rng) - rng.uniform(0.5, 1.6)
            sharpness = rng.uniform(1, 12 if strength < 0 else 3)
            light *= 1 + strength * rng.random() * (patches * sharpness).clip(0, 1)
    return color * cv2.merge([cv2.resize(light.astype(np.float32), SIZE)] * 3)


def _posed(
    cutout: Cutout, zoom: float, elevation: float, lean: float, is_known: bool, rng: Generator
) -> np.ndarray:
    """The matrix that gives it its size and rotation in the frame. `zoom` is pixels a metre."""
    stretch = np.ones(2) if is_known else np.exp(rng.normal(0, 0.17) + rng.normal(0, 0.08, 2))
    linear = np.diag(zoom * cutout.metres * stretch)
    if not is_known and rng.random() < 0.5:
        linear[0] *= -1
    if cutout.is_flat or (cutout.elevation is None and elevation > 1 and rng.random() < 0.6):
        turned = about_axis((0, 0, 1), rng.uniform(0, 7))[:2, :2] @ linear
        linear = np.diag([1, max(math.sin(elevation), 0.55)]) @ turned
    return about_axis((0, 0, 1), lean)[:2, :2] @ linear


def _free_spot(
    start: np.ndarray, outline: np.ndarray, taken: list[np.ndarray], table: Table, rng: Generator
) -> np.ndarray | None:
    angle = rng.uniform(0, 2 * math.pi)
    for reach in range(0, 300, 7):
        spot = start + reach * np.array([math.cos(angle), 0.8 * math.sin(angle)])
        column, row = spot.clip(0, np.subtract(SIZE, 1)).astype(int)
        if not table.covers[row, column]:
            return None
        moved = outline + spot.astype(np.float32)
        if not any(cv2.intersectConvexConvex(moved, other)[0] > 0 for other in taken):
            return spot
    return None


@dataclass(frozen=True)
class _Pasted:
    label: str
    box: Box  # of what shows
    visible: float  # the share that shows


class Collage:
    """A frame that cut-outs are pasted into, which knows what shows of each."""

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

    def things(self) -> list[_Pasted]:
        shown = []
        for number, (label, area) in enumerate(self._things):
            mask = (self._owners == number).view(np.uint8)
            if pixels := cv2.countNonZero(mask):
                shown.append(_Pasted(label, Box(*cv2.boundingRect(mask)), min(pixels / area, 1)))
        return shown
