"""Make the shipped task `tabletop`. Repeat the command to resume it."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from recipes.tabletop import teacher
from recipes.tabletop.examples import Examples
from recipes.tabletop.finishing import scored, unscored_task
from recipes.tabletop.network import segmenting_stream
from recipes.tabletop.training import train
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.splits import learned_record
from triathlon_ros.memory import keep_freed_memory
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.catalog import BOXES, find_task
from triathlon_ros.tasks.task_file import read_task, write_task
from triathlon_ros.training.network import seeded

STEPS = 9700
SCORED_ROOMS = 120
ORIGIN = 'Simulated scenes, and masks by SAM 2.1 (Ravi et al., 2024). '
DESCRIPTION = 'Whatever is on a table or a shelf, in a tote or in a heap, with its own pixels.'


def make(data: Path, scenes: Path, work: Path, out: Path, steps: int, start: str) -> None:
    keep_freed_memory()
    if not (labelled := work / 'labelled').exists():
        teacher.copy_outlined(data / 'tabletop', work / 'hots')
        teacher.cut_out_photos(sam := teacher.Sam(), data / 'household', work / 'cutouts')
        teacher.label_rooms(sam, data / 'nyuv2', work / 'rooms')
        labelled.touch()

    backbone, first = load_backbone(), read_task(find_task(start))
    earlier = first.info.training['steps'] if first.info.origin.startswith(ORIGIN) else 0
    examples = Examples(scenes / 'train', work)
    with seeded(0):
        stream = segmenting_stream(backbone, first.streams['rgb'])
    train(stream, examples, steps, work / 'checkpoint.pt', earlier)

    task = unscored_task(stream.export(), backbone, examples)
    real = sorted(work.glob('hots/*.json')) + sorted(work.glob('rooms/*.json'))[:SCORED_ROOMS]
    task = scored(task, backbone, sorted(scenes.glob('val/*.json')), real)
    info = replace(
        task.info,
        description=DESCRIPTION,
        origin=ORIGIN + first.info.origin.removeprefix(ORIGIN),
        terms=first.info.terms,
        training={
            'steps': earlier + steps,
            **learned_record(read_dataset(data / 'tabletop', 'detect')),
        },
    )
    write_task(replace(task, info=info), out)


if __name__ == '__main__':
    parser = argparse.ArgumentParser(prog='python -m recipes.tabletop', description=__doc__)
    parser.add_argument('data', type=Path, help='the folder of data sets')
    parser.add_argument('scenes', type=Path, help='simulated scenes, in train/ and val/')
    parser.add_argument('work', type=Path, help="a folder for the teacher's masks and a checkpoint")
    parser.add_argument('out', type=Path, help='the task file to write')
    parser.add_argument('--steps', type=int, default=STEPS, help='default: %(default)s')
    parser.add_argument(
        '--start',
        default=BOXES,
        help='a detector, or an earlier result, to start from; default: %(default)s',
    )
    make(**vars(parser.parse_args()))
