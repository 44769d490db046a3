"""Frames to train a detector on: a user's meshes or recorded objects, pasted among distractors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator, default_rng
from tqdm import trange

from triathlon_ros.datasets.meshes import measures, upright_of
from triathlon_ros.datasets.sample import Dataset, Sample, Thing, digest_of
from triathlon_ros.frames.crop import crop_color
from triathlon_ros.frames.files import read_color
from triathlon_ros.frames.frame import Frame, Intrinsics
from triathlon_ros.rendering.cutouts import SIDE, Cutout, made_up_thing, of_mesh, of_photo
from triathlon_ros.rendering.tables import SIZE, Collage, Props, bare_table, lay_out, photographed

FRAMES, FRAMES_A_LABEL, TEST_FRAMES = 900, 100, 60
VIEWS, TEST_VIEWS, RECORDED_VIEWS = 200, 20, 60  # of each label
OTHER_THINGS = 0.4  # distractors that are made, for each frame
MOST_PHOTOS = 300
# The frames are made in parts that share no view of a thing, so that one part can validate.
PARTS = 10
USUAL_LENGTH = 0.15  # metres; of a made-up thing, and what a recorded one is taken to have
WIDTHS_IN_LENGTHS = (3, 15)  # that the camera spans
BARE_SHARE = 0.04  # of the tables
MOST_THINGS = 22  # on one
# With less of it in view, or with fewer pixels, a thing is neither wanted nor a mistake.
MIN_SHOWN, MIN_LENGTH = 0.25, 12


def with_test_frames(dataset: Dataset) -> Dataset:
    for label, model in dataset.models.items():
        colors = 'in its own colours' if model.mesh.is_painted else 'in any colour, as it has none'
        dataset.remarks.append(f'{label}: {measures(model)}; rendered {colors}')
    rng = default_rng(PARTS)
    frames = _frames(_rendered(dataset, TEST_VIEWS, rng), [], TEST_FRAMES, 'test', rng)
    return replace(dataset, test=frames)


def with_training_frames(dataset: Dataset, backgrounds: Sequence[Path] = ()) -> Dataset:
    """For meshes, or beside the frames of takes, which alone would teach that any thing will do."""
    step = len(backgrounds) // MOST_PHOTOS + 1
    photos = [read_color(file, SIZE[0]) for file in backgrounds[::step]]
    labels = {*dataset.models}.union(*(sample.labels for sample in dataset.train))
    count, train = (FRAMES + FRAMES_A_LABEL * len(labels)) // PARTS, []
    for part in trange(PARTS, desc='pasting things on tables', leave=False, disable=None):
        rng, recorded = default_rng(part), _part_of_each_take(dataset.train, part)
        own = _rendered(dataset, VIEWS // PARTS, rng) + _cut_out(recorded, RECORDED_VIEWS // PARTS)
        frames = recorded + (_frames(own, photos, count, f'part {part}', rng) if own else [])
        train += [replace(sample, group=f'part {part}') for sample in frames]
    dataset.remarks.append(f'{len(train) - len(dataset.train)} of the frames are pasted together')
    return replace(dataset, train=train)


def pasted_table(props: Props, name: str, with_depth: bool, rng: Generator) -> Sample:
    table, collage = bare_table(props, with_depth, rng)
    count = 0 if rng.random() < BARE_SHARE else int(rng.integers(3, MOST_THINGS + 1))
    lay_out(table, collage, props, count, rng)
    return sample_of(collage, table.intrinsics, name, rng)


def sample_of(collage: Collage, intrinsics: Intrinsics | None, name: str, rng: Generator) -> Sample:
    """Things without a label are distractors, and get no box."""
    frame, quality = photographed(collage, intrinsics, rng), int(rng.integers(60, 98))
    jpeg = cv2.imencode('.jpg', frame.color[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    depth = None if frame.depth is None else frame.depth[::2, ::2].astype(np.float16)
    things = tuple(
        Thing(
            each.label,
            each.box,
            each.visible < MIN_SHOWN or max(each.box.width, each.box.height) < MIN_LENGTH,
        )
        for each in collage.things()
        if each.label
    )
    return Sample(_PastedFrame(jpeg.tobytes(), depth, intrinsics, name), '', name, things=things)


def _frames(
    own: list[Cutout], photos: list[np.ndarray], count: int, name: str, rng: Generator
) -> list[Sample]:
    lengths = [each.metres * max(each.pixels.shape) for each in own]
    usual = float(np.median(lengths))
    # Beside a crate, a bolt would be too small to learn.
    own = [
        replace(each, metres=each.metres * np.clip(length, usual / 2, usual * 2) / length)
        for each, length in zip(own, lengths, strict=True)
    ]
    others = [made_up_thing(photos, rng) for _ in range(round(OTHER_THINGS * count) + 1)]
    others = [replace(each, metres=each.metres * usual / USUAL_LENGTH) for each in others]
    share = min(0.2 + 0.05 * len({each.label for each in own}), 0.6)
    near, far = (usual * each for each in WIDTHS_IN_LENGTHS)
    props = Props([(share, own), (1 - share, others)], photos, photos, (near, far), are_known=True)
    return [pasted_table(props, f'pasted frame {n} of {name}', True, rng) for n in range(count)]


def _rendered(dataset: Dataset, views: int, rng: Generator) -> list[Cutout]:
    return [
        replace(of_mesh(model.mesh, upright_of(model)[0], rng), label=label)
        for label, model in dataset.models.items()
        for _ in range(views)
    ]


def _part_of_each_take(samples: list[Sample], part: int) -> list[Sample]:
    takes = defaultdict(list)
    for sample in samples:
        takes[sample.group].append(sample)
    return [
        sample
        for take in takes.values()
        for number, sample in enumerate(take)
        if number * PARTS // len(take) == part
    ]


def _cut_out(recorded: list[Sample], most: int) -> list[Cutout]:
    """About `most` of each label."""
    by_label = defaultdict(list)
    for sample in recorded:
        by_label[sample.things[0].label].append(sample)
    spread = (each[:: max(len(each) // most, 1)] for each in by_label.values())
    return [_thing_in(sample) for samples in spread for sample in samples]


def _thing_in(sample: Sample) -> Cutout:
    """Segmented by GrabCut. Where that fails, the ellipse in its box stands in."""
    thing, margin = sample.things[0], 12
    zoom = 0.75 * SIDE / max(thing.box.width, thing.box.height)
    width, height = (max(round(zoom * side), 4) for side in (thing.box.width, thing.box.height))
    size = width + 2 * margin, height + 2 * margin
    window = thing.box.resized(size[0] / zoom, size[1] / zoom)
    color = crop_color(sample.source.load(with_depth=False), window, size)
    cv2.setRNGSeed(0)
    kinds, inside = np.zeros(size[::-1], np.uint8), (margin, margin, width, height)
    cv2.grabCut(
        color, kinds, inside, np.zeros((1, 65)), np.zeros((1, 65)), 2, cv2.GC_INIT_WITH_RECT
    )
    mask = (kinds == cv2.GC_PR_FGD).astype(np.uint8)
    if np.prod(cv2.boundingRect(mask)[2:]) < 0.6 * width * height:
        cv2.ellipse(mask, ((size[0] / 2, size[1] / 2), (width, height), 0), [1], -1)
    cutout = of_photo(color, mask, USUAL_LENGTH / max(width, height), is_flat=False)
    return replace(cutout, label=thing.label)


@dataclass(frozen=True, eq=False)
class _PastedFrame:
    """Colour is kept as a JPEG, which is small, and has the flaws of a camera's."""

    jpeg: bytes
    depth: np.ndarray | None  # at half size
    intrinsics: Intrinsics | None
    name: str

    @property
    def has_depth(self) -> bool:
        return self.depth is not None

    def load(self, with_depth: bool = True) -> Frame:
        color = np.asarray(cv2.imdecode(np.frombuffer(self.jpeg, np.uint8), cv2.IMREAD_COLOR))
        depth = self.depth.astype(np.float32) if with_depth and self.depth is not None else None
        return Frame(color[..., ::-1].copy(), depth, self.intrinsics)

    def digest(self, with_depth: bool = True) -> str:
        return digest_of(self.jpeg)

    def __str__(self) -> str:
        return self.name
