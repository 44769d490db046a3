"""Make `tabletop_boxes`, the start of `tabletop`: python -m recipes.tabletop.boxes DATA FILE"""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.random import Generator, default_rng

from recipes.tabletop import props as tabletop_props
from recipes.tabletop.props import Outlined
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.pasted import pasted_table, sample_of
from triathlon_ros.datasets.sample import Dataset, Sample
from triathlon_ros.datasets.splits import learned_record
from triathlon_ros.frames.frame import Intrinsics
from triathlon_ros.memory import keep_freed_memory
from triathlon_ros.rendering.cutouts import Cutout, made_up_thing
from triathlon_ros.rendering.tables import SIZE, Collage, Props, Table, any_tint, lay_out
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.task import Task
from triathlon_ros.tasks.task_file import write_task
from triathlon_ros.training.job import TrainingJob
from triathlon_ros.training.recipe import load_recipe
from triathlon_ros.training.train import train

LABEL = 'thing'
CREDITS = {
    'description': 'Whatever stands or lies on a table, a shelf or the floor.',
    'origin': (
        'HOTS (Tziafas and Kasaei), and frames pasted together from it, the meshes of YCB (Calli '
        'et al., 2015) and LineMOD (Hinterstoisser et al., 2012), NYU Depth V2 (Silberman et al., '
        '2012), MiniPlaces (Zhou et al., 2017), Office-31 (Saenko et al., 2010), Caltech-101 '
        '(Fei-Fei et al., 2004), COCO (Lin et al., 2014), Grocery Store (Klasson et al., 2019) '
        'and Tiny ImageNet.'
    ),
    'terms': (
        "These are research data sets, as is the backbone's ImageNet. The copies used came without "
        "licence texts. Check each set's terms before commercial use."
    ),
}
FRAMES = 7500
REAL_SHARE = 0.12
VALIDATION_GROUP, VALIDATION_FRAMES = 'table_7', 50
# Only the validation frames show cutlery and dishes. These of them are pasted too; others never.
BORROWED = ('knife', 'fork_silver', 'plate_big')
# One in so many of each source's cut-outs and photos is kept for validation.
KEPT_BACK = 12
# About how HOTS's camera looks at its table.
HOTS_LENS, HOTS_UP, HOTS_HEIGHT = Intrinsics(456, 456, 256, 192), np.array([0, -0.6, -0.8]), 0.75

T = TypeVar('T')


def make(data: Path, out: Path) -> None:
    keep_freed_memory()
    task = train(job_for(data), load_backbone(), out, on_epoch=partial(print, flush=True))
    write_task(as_shipped(task, data), out)


def as_shipped(task: Task, data: Path) -> Task:
    """Credited, joined with depth, and with HOTS's frames as those that it has learned."""
    training = task.info.training | learned_record(read_dataset(data / 'tabletop', 'detect'))
    facts: dict[str, Any] = {'on_supports': True, 'training': training, **CREDITS}
    return replace(task, info=replace(task.info, **facts))


def job_for(data: Path, frames: int = FRAMES) -> TrainingJob:
    real = tabletop_props.outlined_frames(data)
    learned = [frame for frame in real if frame.group != VALIDATION_GROUP]
    props, kept_back = _props(data, real, frames)
    rng = default_rng(1)
    validation = [pasted_table(kept_back, f'{n}', False, rng) for n in range(VALIDATION_FRAMES)]
    for sample in read_dataset(data / 'tabletop', 'detect').train:
        if sample.group == VALIDATION_GROUP:
            things = tuple(replace(thing, label=LABEL) for thing in sample.things)
            validation += [replace(sample, things=things)] * 2
    training = [
        _restaged(learned[n % len(learned)], props, f'{n}', rng)
        if n < REAL_SHARE * frames
        else pasted_table(props, f'{n}', False, rng)
        for n in range(frames)
    ]
    # With two groups, the trainer can validate only on the smaller.
    samples = [replace(sample, group='training') for sample in training]
    samples += [replace(sample, group='validation') for sample in validation]
    dataset = Dataset(data / 'tabletop', samples, [])
    recipe = load_recipe('tabletop', 'detect', 'rgb', 'bat')
    return TrainingJob(dataset, 'detect', 'bat', 'rgb', recipe, int8=True)


def _props(data: Path, real: list[Outlined], frames: int) -> tuple[Props, Props]:
    """For training, and for validation."""
    rng, photos = default_rng(0), tabletop_props.household_photos(data)
    prints = [photo for _, photo in photos]
    outlined = [
        cutout
        for frame in real
        for name, cutout in tabletop_props.outlined_cutouts(frame)
        if frame.group != VALIDATION_GROUP or name in BORROWED
    ]
    sources = [
        (0.42, _labelled(made_up_thing(prints, rng) for _ in range(max(frames // 3, 200)))),
        (0.18, _labelled(tabletop_props.scanned_cutouts(data, max(frames // 200, 3), rng))),
        (0.24, _labelled(tabletop_props.shop_cutouts(photos))),
        (0.16, _labelled(outlined)),
    ]
    surfaces, rooms = tabletop_props.surfaces_and_rooms(data, rng)

    def props(is_kept_back: bool) -> Props:
        def part(items: list[T]) -> list[T]:
            return [each for n, each in enumerate(items) if (n % KEPT_BACK == 0) == is_kept_back]

        return Props([(share, part(each)) for share, each in sources], part(surfaces), part(rooms))

    return props(is_kept_back=False), props(is_kept_back=True)


def _labelled(cutouts: Iterable[Cutout]) -> list[Cutout]:
    return [replace(cutout, label=LABEL) for cutout in cutouts]


def _restaged(frame: Outlined, props: Props, name: str, rng: Generator) -> Sample:
    """A real frame, turned, zoomed and recoloured, and perhaps with more things in it."""
    rows, columns = frame.color.shape[:2]
    zoom = SIZE[0] / columns * np.exp(rng.uniform(-0.05, 0.55))
    middle = rng.normal((columns / 2, rows / 2), 30)
    warp = np.array(cv2.getRotationMatrix2D(middle.tolist(), rng.normal(0, 14), zoom), float)
    warp[:, 2] += np.divide(SIZE, 2) - middle
    color = cv2.warpAffine(frame.color, warp, SIZE, borderValue=rng.uniform(0, 160, 1).tolist() * 3)
    collage = Collage(cv2.transform(color, any_tint(False, rng)), None, rng)
    for _, mask in frame.things:
        collage.add_outlined(LABEL, cv2.warpAffine(mask, warp, SIZE) > 0, mask.sum() * zoom**2)
    table = Table(HOTS_LENS, HOTS_UP, HOTS_HEIGHT, np.ones(SIZE[::-1], bool))
    lay_out(table, collage, props, int(rng.choice([0, 0, 3, 6])), rng)
    return sample_of(collage, None, name, rng)


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data', type=Path, help='the folder of data sets')
    parser.add_argument('out', type=Path, help='the task file to write')
    make(**vars(parser.parse_args()))
