"""The labelled views that the weights are fitted on, and those that they are checked on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from numpy.random import default_rng

from tools.scenes import cluttered_scene
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.meshes import read_models
from triathlon_ros.datasets.sample import ImageFiles, InMemory, Sample
from triathlon_ros.frames.frame import Intrinsics

# The object stream never sees these of household's labels: scores are fitted on what is new to it.
HELD_OUT = (
    *('backpack', 'calculator', 'camera', 'candle', 'desk_phone', 'headphones', 'helmet', 'lamp'),
    *('pepper', 'potato', 'printer', 'shoe', 'sock', 'speaker', 'teapot', 'watch'),
)
PHOTOS_A_LABEL, SCENES, MIN_VISIBLE = 55, 80, 0.7
PLACE = 80  # pixels
NYU_LENS = Intrinsics(518.86, 519.47, 325.58, 253.74)

Views = dict[str, tuple[str, list[Sample]]]  # by name: the way that its labels fit, and its samples


def object_views(data: Path) -> Views:
    photos = [s for s in read_dataset(data / 'household', 'object').train if s.label in HELD_OUT]
    # Kinds with sizes: without them, a size would pass for a sign that a label is one thing.
    furniture = [
        replace(s, source=replace(s.source, intrinsics=NYU_LENS))
        for s in read_dataset(data / 'nyuv2', 'object').train
        if isinstance(s.source, ImageFiles) and s.box and min(s.box.width, s.box.height) > 32
    ]
    return {
        'tabletop': ('thing', _by_place(read_dataset(data / 'tabletop', 'object').train)),
        'rendered': ('thing', [*_rendered(data)]),
        'household': ('kind', _some_of_each(_apart(photos))),
        'furniture': ('kind', _some_of_each(furniture, 25)),
    }


def scene_views(data: Path) -> Views:
    frames = read_dataset(data / 'nyuv2', 'scene').train
    counts = Counter(sample.group for sample in frames)
    rooms = [replace(s, label=s.group, group=str(s.source)) for s in frames if counts[s.group] > 2]
    return {
        'nyuv2 rooms': ('thing', rooms),
        'nyuv2 kinds': ('kind', [sample for sample in frames if sample.label != 'other'][::2]),
        'rooms': ('kind', _some_of_each(_apart(read_dataset(data / 'rooms', 'scene').train))),
    }


def other_photos(data: Path) -> list[Sample]:
    return [s for s in read_dataset(data / 'household', 'object').train if s.label not in HELD_OUT]


def _apart(samples: Sequence[Sample]) -> list[Sample]:
    return [replace(sample, group=str(sample.source)) for sample in samples]


def _by_place(samples: Sequence[Sample]) -> list[Sample]:
    """A label of one group would never be asked about. Its groups become the places it lay in."""
    groups = Counter(label for label, _ in {(sample.label, sample.group) for sample in samples})
    return [
        replace(s, group=str([round(each / PLACE) for each in s.box.center]))
        if s.box and groups[s.label] == 1
        else s
        for s in samples
    ]


def _some_of_each(samples: Sequence[Sample], most: int = PHOTOS_A_LABEL) -> list[Sample]:
    by_label: dict[str, list[Sample]] = {}
    for index in default_rng(0).permutation(len(samples)):
        by_label.setdefault(samples[index].label, []).append(samples[index])
    chosen = [sample for own in by_label.values() for sample in own[:most]]
    return sorted(chosen, key=lambda sample: str(sample.source))


def _rendered(data: Path) -> Iterator[Sample]:
    """Each scene has its own table, camera and light."""
    models, rng = read_models(data / 'ycb_video/models').models, default_rng(0)
    for number in range(SCENES):
        meshes = {models[name].mesh: str(name) for name in rng.choice([*models], 6, replace=False)}
        frame, things = cluttered_scene([*meshes], rng)
        source = InMemory(frame)
        for thing in things:
            if thing.visible >= MIN_VISIBLE:
                yield Sample(source, meshes[thing.placement.mesh], str(number), thing.visible_box)
