"""Training crops: simulated and real scenes, turned, zoomed, added to and spoiled at random."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator, default_rng
from torch.utils.data import Dataset

from recipes.tabletop.teacher import UNKNOWN, read_png
from simulation.sensor import sense_depth
from triathlon_ros.frames.files import read_color
from triathlon_ros.frames.inputs import InputSpec, fill_holes, relief
from triathlon_ros.tasks.mask_head import STRIDE

CROP = 320, 256
SEEDS = 36  # a crop
WITHOUT_DEPTH = 0.15
# Most of what the teacher left in doubt is no thing.
UNKNOWN_WEIGHT = 0.1
MIN_PIXELS = 30
Cutout = tuple[np.ndarray, np.ndarray]  # colour and mask
# Of a cut-out: its middle, its length, how many times narrower it is made, and its angle.
Place = tuple[np.ndarray, float, float, float]


@dataclass
class Scene:
    color: np.ndarray
    depth: np.ndarray  # metres
    ids: np.ndarray  # 0 for no thing
    focal: float
    whole: np.ndarray  # by id: the pixels that it would have if nothing hid it

    @classmethod
    def read(cls, file: Path) -> Scene:
        """From its .json file. The robot's own gripper is no thing."""
        facts, stem = json.loads(file.read_text()), file.with_suffix('')
        depth, ids = (read_png(f'{stem}_{n}.png') for n in ('depth', 'ids'))
        ids[ids > UNKNOWN] = 0
        whole = np.zeros(UNKNOWN + 1)
        for thing in facts.get('things', ()):
            whole[thing['id']] = thing['pixels'] / max(thing['visible'], 0.01)
        if 'things' not in facts:
            whole += np.bincount(ids.ravel(), minlength=len(whole))
        metres = depth * np.float32(facts['depth_scale'] / 1000)
        return cls(read_color(file.with_suffix('.jpg')), metres, ids, facts['cam_K'][0], whole)


@dataclass(frozen=True)
class Source:
    files: list[Path]
    share: float
    zooms: tuple[float, float]
    pasted: float  # the chance of cut-outs
    sensed: float  # and of the sensor model


class Examples(Dataset):
    def __init__(self, scenes: Path, labelled: Path) -> None:
        def listed(folder: Path) -> list[Path]:
            return sorted(folder.glob('*.json'))

        self._rooms, self._hots = listed(labelled / 'rooms'), listed(labelled / 'hots')
        self._simulated = simulated = listed(scenes)
        self._sources = [
            Source(simulated, 0.69, (0.5, 1.1), 0.12, 1),
            Source(simulated, 0.07, (0.3, 0.5), 0, 1),
            Source(self._hots, 0.11, (0.65, 1.5), 0.5, 0.2),
            Source(self._rooms, 0.13, (0.9, 1.5), 0.5, 0.7),
        ]
        photos = [read_png(file) for file in sorted(labelled.glob('cutouts/*'))]
        self._cutouts = [(each[..., 2::-1].copy(), each[..., 3]) for each in photos]
        self._cutouts += [
            each for file in self._hots[::2] for each in _cutouts_of(Scene.read(file))
        ]

    def __getitem__(self, seed: tuple[int, int]) -> dict[str, np.ndarray]:
        scene = self.scene(rng := default_rng(seed))
        color = InputSpec(CROP).normalize(scene.color * np.float32(1 / 255))
        return {'image': np.concatenate([color, relief(scene.depth)]), **targets(scene, rng)}

    def scene(self, rng: Generator) -> Scene:
        source = self._sources[
            rng.choice(len(self._sources), p=[each.share for each in self._sources])
        ]
        whole = Scene.read(source.files[rng.integers(len(source.files))])
        scene = _cropped(whole, float(np.exp(rng.uniform(*np.log(source.zooms)))), rng)
        is_simulated = source.files is self._simulated
        if is_simulated and rng.random() < 0.07:
            _strip_prints(scene, rng)
        elif is_simulated and rng.random() < 0.08:
            _camouflage(scene, rng)
        if is_simulated and (scene.depth == 0).mean() > 0.02:
            self._furnish(scene, rng)
        if is_simulated and rng.random() < 0.4:
            _mirror_floor(scene, rng)
        if source.files is self._rooms:  # At their true distance, noise would drown them.
            scene.depth *= rng.uniform(0.25, 0.7)
        if rng.random() < 0.35:
            _reprint(scene, rng)
        if rng.random() < source.pasted:
            self._paste(scene, _group(rng), rng)
        elif rng.random() < 0.22:
            self._paste(scene, _across_things(scene, rng), rng)
        if rng.random() < WITHOUT_DEPTH:
            scene.depth[:] = 0
        elif source.files is not self._hots and rng.random() < 0.04:  # Its pens are as flat.
            flatten(scene, rng)
        elif rng.random() < source.sensed:
            ids = scene.ids * (scene.ids < UNKNOWN)
            scene.depth = sense_depth(scene.depth, scene.focal, rng, ids=ids, color=scene.color)
        if rng.random() < 0.12:  # Registration fails close to the camera.
            shift = np.column_stack([np.eye(2), rng.normal(0, (5, 2.5))])
            scene.depth = cv2.warpAffine(scene.depth, shift, CROP, flags=cv2.INTER_NEAREST)
        if rng.random() < 0.14 and scene.depth.any():
            _lose_most_depth(scene, rng)
        if rng.random() < 0.2 and (is_thing := scene.ids % UNKNOWN > 0).any():
            # A camera's range may end, or a filter may cut it, anywhere behind the things.
            scene.depth *= scene.depth < np.percentile(scene.depth[is_thing], 98) * rng.uniform(
                1.1, 1.8
            )
        scene.color = _recolored(scene.color, rng)
        return scene

    def _furnish(self, scene: Scene, rng: Generator) -> None:
        """Put a real room where the simulator has nothing."""
        room = _cropped(Scene.read(self._rooms[rng.integers(len(self._rooms))]), 1.1, rng)
        is_void = scene.depth == 0
        scene.color[is_void] = room.color[is_void]
        scene.ids[is_void & (room.ids > 0)] = UNKNOWN
        if rng.random() < 0.6:
            scene.depth[is_void] = room.depth[is_void] + scene.depth.max()

    def _paste(self, scene: Scene, places: list[Place], rng: Generator) -> None:
        """Add real things, each as a low mound on whatever lies behind it."""
        scene.depth, has_depth = fill_holes(scene.depth), scene.depth > 0
        for number, (middle, length, slenderness, angle) in enumerate(
            places, UNKNOWN - len(places)
        ):
            color, mask = self._cutouts[rng.integers(len(self._cutouts))]
            if mask.shape[0] > mask.shape[1]:
                color, mask, angle = (
                    cv2.transpose(color),
                    cv2.transpose(mask),
                    angle + 90 * (slenderness == 1),
                )
            zoom = length / mask.shape[1]
            warp = cv2.getRotationMatrix2D((0, 0), angle, zoom) * (1, 1 / slenderness, 0)
            warp[:, 2] = middle - warp[:, :2] @ mask.shape[::-1] / 2
            alpha = cv2.warpAffine(mask, warp, CROP)
            if np.count_nonzero(inside := alpha > 127) < MIN_PIXELS:
                continue
            _lay_over(scene, color, alpha, warp, rng)
            has_depth |= inside
            scene.ids[inside] = number
            scene.whole[number] = np.count_nonzero(mask) * zoom**2 / slenderness
        scene.depth *= has_depth


def _group(rng: Generator) -> list[Place]:
    middle, typical = rng.uniform(0.25, 0.75, 2) * CROP, rng.uniform(35, 100)
    return [
        (rng.normal(middle, 0.8 * typical), typical * rng.uniform(0.65, 1.5), 1, rng.normal(0, 70))
        for _ in range(rng.integers(2, 9))
    ]


def _across_things(scene: Scene, rng: Generator) -> list[Place]:
    """Places that cut large things in two, whose halves the network must learn to join."""
    places = []
    for number in rng.permutation(_shown(scene, 1200))[:2]:
        if number:
            middle, (width, height), angle = _rectangle(scene.ids == number)
            length = min(width, height) * rng.uniform(1.3, 2.2)
            slenderness = max(length / max(width, height) * rng.uniform(2.5, 5), 1.01)
            across = rng.normal(90 * (width > height) - angle, 15)
            places.append((rng.normal(middle, 0.08 * length), length, slenderness, across))
    return places


def _shown(scene: Scene, pixels: int) -> np.ndarray:
    """The ids that have more than so many pixels."""
    return np.flatnonzero(16 * np.bincount(scene.ids[::4, ::4].ravel())[:UNKNOWN] > pixels)


def _rectangle(mask: np.ndarray) -> cv2.typing.RotatedRect:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.minAreaRect(np.vstack(contours))


def _lay_over(
    scene: Scene, color: np.ndarray, alpha: np.ndarray, warp: np.ndarray, rng: Generator
) -> None:
    """In colour, with a shadow, and in depth. `alpha` has been warped already."""
    shadow = np.roll(cv2.blur(alpha, (9, 9)), rng.integers(-4, 5, 2), (0, 1))
    light = 255 - cv2.convertScaleAbs(shadow, alpha=rng.uniform(0, 0.5))
    scene.color = cv2.multiply(scene.color, cv2.merge([light] * 3), scale=1 / 255)
    x, y, width, height = cv2.boundingRect(alpha)
    window, moved = np.s_[y : y + height, x : x + width], warp - [(0, 0, x), (0, 0, y)]
    lit = cv2.convertScaleAbs(color, alpha=rng.uniform(0.55, 1.1))
    lit = cv2.warpAffine(lit, moved, (width, height), borderMode=cv2.BORDER_REPLICATE)
    opacity, inside = alpha[window] * np.float32(1 / 255), alpha[window] > 127
    scene.color[window] = cv2.blendLinear(lit, scene.color[window], opacity, 1 - opacity)

    inward = cv2.distanceTransform(np.pad(inside, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    radius, behind = inward.max(), scene.depth[window]
    pixels = np.sqrt(inward * (2 * radius - inward)) * rng.random() + radius * rng.uniform(0.2, 1.2)
    base = np.minimum(behind, np.percentile(behind[inside], 20))
    np.copyto(behind, base * (1 - pixels / scene.focal).clip(min=0.5), where=inside)


def _cutouts_of(scene: Scene) -> list[Cutout]:
    cutouts = []
    for number in np.unique(scene.ids)[1:]:
        mask = (scene.ids == number).astype(np.uint8)
        if len(np.unique(scene.ids[cv2.dilate(mask, np.ones((5, 5))) > 0])) == 2:
            x, y, width, height = cv2.boundingRect(mask)
            window = np.s_[y : y + height, x : x + width]
            cutouts.append((scene.color[window].copy(), 255 * mask[window]))
    return cutouts


def _cropped(scene: Scene, zoom: float, rng: Generator) -> Scene:
    size = np.array(scene.ids.shape[::-1])
    things = np.argwhere(scene.ids[::8, ::8] % UNKNOWN > 0)[:, ::-1] * 8
    middle = rng.normal(rng.choice(things), 50) if len(things) else rng.uniform(0, size)
    half = np.minimum(np.divide(CROP, 2 * zoom), size / 2)
    middle = middle.clip(half, size - half)
    angle = rng.choice([0, rng.normal(0, 10), rng.choice([90, 180, 270])], p=[0.5, 0.42, 0.08])
    warp = cv2.getRotationMatrix2D(middle.tolist(), angle, zoom)
    warp[:, 2] = warp[:, 2] + np.divide(CROP, 2) - middle
    if rng.random() < 0.5:
        warp[0] = np.array([0, 0, CROP[0] - 1]) - warp[0]
    sharp = scene.color if zoom > 0.5 else cv2.blur(scene.color, (3, 3))
    color = cv2.warpAffine(sharp, warp, CROP, borderValue=(124, 116, 104))
    depth, ids = (
        cv2.warpAffine(each, warp, CROP, flags=cv2.INTER_NEAREST)
        for each in (scene.depth, scene.ids)
    )
    # Nearest neighbours alone would put steps on every slope.
    smooth = cv2.warpAffine(scene.depth, warp, CROP)
    np.copyto(depth, smooth, where=np.abs(smooth - depth) < 0.006 * depth)
    return Scene(color, depth, ids, scene.focal * zoom, scene.whole * zoom**2)


def _strip_prints(scene: Scene, rng: Generator) -> None:
    """Plain things, often all of one colour, that only their shading tells apart."""
    paints = rng.uniform(30, 230, (UNKNOWN + 1, 3)).astype(np.float32)
    if rng.random() < 0.6:
        paints[1:] = paints[1] * rng.normal(1, 0.03, (UNKNOWN, 1))
    across, down, height = relief(scene.depth)
    sideways, upwards = rng.normal(0, 0.2, 2).tolist()
    light = 0.85 + sideways * across + upwards * down - 0.3 * (across**2 + down**2)
    light += rng.uniform(0, 0.4) * (height - 1).clip(max=0)
    is_seam = cv2.erode(scene.ids, np.ones((2, 2))) != scene.ids
    light *= 1 - rng.uniform(0.1, 0.6) * is_seam
    plain = (paints[scene.ids] * light[..., None]).clip(0, 255).astype(np.uint8)
    is_changed = (scene.ids > 0) | (rng.random() < 0.5)
    np.copyto(scene.color, plain, where=is_changed[..., None])


def _camouflage(scene: Scene, rng: Generator) -> None:
    """Things in the colour of what they stand on, with no shadow: depth must tell them apart."""
    across, down, _ = relief(scene.depth)
    light = 1 - rng.uniform(0.1, 0.5) * (across**2 + down**2)
    light *= np.where(scene.ids > 0, rng.normal(1, 0.05), 1)
    # The background is plain, or has stripes, squares or dots.
    rows, columns = np.indices(light.shape) / rng.uniform(14, 60)
    angle = rng.uniform(0, np.pi) * (rng.random() < 0.6)
    x = (columns * np.cos(angle) + rows * np.sin(angle)) % 1
    y = (rows * np.cos(angle) - columns * np.sin(angle)) * rng.uniform(1, 1.5) % 1
    dots = np.hypot(x - 0.5, y - 0.5) < rng.uniform(0.1, 0.3)
    pattern = (x < 0, x < 0.5, (x < 0.5) ^ (y < 0.5), dots)[rng.integers(4)]
    light *= 1 - rng.uniform(0.2, 0.9) * (pattern & (scene.ids == 0))
    paint = rng.uniform(60, 220) * rng.normal(1, 0.2 * rng.random() ** 2, 3)
    scene.color = (paint * light[..., None]).clip(0, 255).astype(np.uint8)


def _mirror_floor(scene: Scene, rng: Generator) -> None:
    """Polished metal, at a slant, shows what stands on it in colour and in depth, or no depth."""
    is_slanted = (relief(scene.depth)[1] > 0.8) & (scene.ids == 0)
    is_floor = (cv2.dilate(is_slanted.view(np.uint8), np.ones((9, 9))) > 0) & (scene.ids == 0)
    rows = np.arange(len(is_floor))[:, None]
    below = rows - np.maximum.accumulate(rows * ~is_floor, axis=0)
    mirrored = (rows - 2 * below).clip(min=0), np.arange(is_floor.shape[1])
    gloss = np.float32(rng.uniform(0.1, 0.6)) * np.exp(-below / 90, dtype=np.float32) * is_floor
    reflection = cv2.blur(scene.color[mirrored], (3, 7))
    scene.color = cv2.blendLinear(reflection, scene.color, gloss, 1 - gloss)
    reach = rng.uniform(10, 120) * cv2.resize(rng.uniform(0.5, 1.2, (30, 40)), CROP)
    is_echoed = (below < reach) & ~is_floor[mirrored]
    scene.depth = np.where(is_floor, scene.depth[mirrored] * is_echoed, scene.depth)


def _lose_most_depth(scene: Scene, rng: Generator) -> None:
    """As a weak projector does on shiny and slanted surfaces, and in a ragged way."""
    across, down, _ = cv2.blur(relief(scene.depth).transpose(1, 2, 0), (5, 5)).transpose(2, 0, 1)
    signal = -rng.uniform(0, 3) * (across**2 + down**2)
    for cells, strength in ((5, 0.7), (70, rng.uniform(0.1, 0.5))):
        signal += strength * cv2.resize(rng.standard_normal((cells, cells), np.float32), CROP)
    scene.depth *= signal > np.quantile(signal[::4, ::4], rng.uniform(0.3, 0.7))


def flatten(scene: Scene, rng: Generator) -> None:
    """Make it a poster of itself, on which nothing is a thing. Only fair depth can tell."""
    y, x = np.indices(scene.ids.shape, np.float32) / scene.focal
    slant = np.exp(rng.normal(0, 0.4) * x + rng.normal(0, 0.4) * y)
    depth = (rng.uniform(0.4, 1.2) * slant).astype(np.float32)
    scene.depth = sense_depth(depth, scene.focal, rng, quality=rng.uniform(0.4, 1))
    scene.ids[:] = 0


def _reprint(scene: Scene, rng: Generator) -> None:
    """Give some things, or the background, a band or a patch of another colour."""
    for number in rng.permutation(_shown(scene, 500))[:6]:
        mask = (scene.ids == number) * np.uint8(255)
        x, y, width, height = cv2.boundingRect(mask)
        window, patch = np.s_[y : y + height, x : x + width], np.zeros((height, width), np.uint8)
        _, sides, angle = _rectangle(mask) if number else ((), (110, 110), rng.uniform(0, 90))
        middle = rng.uniform(0.1, 0.9, 2) * (width, height)
        shape = middle.tolist(), (sides * rng.uniform(0.25, 1.3, 2)).tolist(), angle
        if rng.random() < 0.3:
            cv2.ellipse(patch, shape, [255], -1, cv2.LINE_AA)
        else:
            cv2.fillConvexPoly(patch, cv2.boxPoints(shape).astype(np.int32), [255], cv2.LINE_AA)
        # Its shading and print show through.
        gains = np.eye(3)[rng.permutation(3)] * rng.uniform(0.15, 1.1, 3)
        other = cv2.transform(
            scene.color[window], np.column_stack([gains, 130 * rng.random(3) ** 2])
        )
        opacity = (patch & mask[window]) * np.float32(1 / 255)
        scene.color[window] = cv2.blendLinear(other, scene.color[window], opacity, 1 - opacity)


def _recolored(color: np.ndarray, rng: Generator) -> np.ndarray:
    saturation = rng.uniform(0.5, 1.4) if rng.random() < 0.96 else 0
    mix = saturation * np.eye(3) + (1 - saturation) / 3
    mix = mix[rng.permutation(3)] if rng.random() < 0.3 else mix
    gains = np.exp(rng.normal(0, 0.22) + rng.normal(0, 0.06, (3, 1)))
    gains *= (115 / (color[::8, ::8].mean() + 10)) ** rng.random()  # Cameras set their exposure.
    color = cv2.transform(color, mix * gains)
    curve = np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.2))
    black = rng.uniform(0, 40) * (rng.random() < 0.3)
    color = cv2.LUT(color, (black + (255 - black) * curve).astype(np.uint8))
    return cv2.GaussianBlur(color, (5, 5), rng.uniform(0.4, 1.1)) if rng.random() < 0.15 else color


def targets(scene: Scene, rng: Generator) -> dict[str, np.ndarray]:
    """For each cell: the `share` of it that things cover and the `weight` of that; how much it is
    `owned` by one thing, and that thing's `box` and `visible` share. And some cells as `seeds`,
    with their things' `masks`.
    """
    rows, columns = (side // STRIDE for side in scene.ids.shape)
    pixels = np.bincount(scene.ids.ravel(), minlength=UNKNOWN + 1)
    numbers = np.flatnonzero(pixels[1:UNKNOWN] >= MIN_PIXELS) + 1
    shares = np.zeros((len(numbers) + 1, rows * columns), np.float32)  # The first is no thing's.
    boxes = np.zeros((len(shares), 4), np.float32)
    for index, number in enumerate(numbers, 1):
        mask = (scene.ids == number) * np.uint8(255)
        x, y, width, height = cv2.boundingRect(mask)
        boxes[index] = np.divide((x, y, x + width, y + height), STRIDE)
        shares[index] = cv2.resize(mask, (columns, rows), interpolation=cv2.INTER_AREA).ravel()
    shares /= 255
    owner, most = shares.argmax(axis=0), shares.max(axis=0)
    areas = shares.sum(axis=1) + 8
    visible = np.append(0, pixels[numbers] / scene.whole[numbers].clip(min=1)).clip(max=1)
    # A small thing counts for more than its area, and a sliver of a hidden one for less.
    owned = most**2 * (areas**-0.62 * (visible / 0.4).clip(0.15, 1))[owner]
    chances = owned if len(numbers) else np.ones(len(owned))
    seeds = rng.choice(len(owned), SEEDS, p=chances / chances.sum())
    is_unknown = scene.ids[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE].ravel() == UNKNOWN
    weight = np.where(owner, (300 / areas[owner]).clip(0.5, 12) ** 0.5, 1)
    floats = {
        'share': shares.sum(axis=0).clip(max=1),
        'weight': np.where(is_unknown, UNKNOWN_WEIGHT, weight),
        'owned': owned,
        'box': boxes[owner],
        'visible': visible[owner],
        'masks': shares[owner[seeds]],
    }
    return {'seeds': seeds} | {name: each.astype(np.float32) for name, each in floats.items()}
