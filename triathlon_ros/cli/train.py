"""Train a new task. Repeat an interrupted command to resume it."""

from __future__ import annotations

import argparse
import glob
import json
import os
import shlex
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from functools import partial
from pathlib import Path

from triathlon_ros.cli import options
from triathlon_ros.errors import BadInput
from triathlon_ros.memory import keep_freed_memory
from triathlon_ros.methods import method_names
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.task import KINDS, MODALITIES, SENSED, Task
from triathlon_ros.training.job import TrainingJob, TrainingOptions, plan_job
from triathlon_ros.training.recipe import recipe_names

POOR_ACCURACY = 50  # percent


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('data', type=Path, nargs='+', metavar='DATA', help='data sets, or a YAML list of them')
    start = parser.add_mutually_exclusive_group(required=True).add_argument
    start('--kind', type=str.lower, choices=KINDS)
    start('--from', dest='finished', metavar='TASK', help='an RGB-D task, to add --hallucinate to')
    options.add_task_out(parser)
    add('--method', type=str.lower, choices=method_names(), help='default: bat')
    options.add_modality(parser, 'rgbd if a whole data set has measured depth, else rgb', SENSED)
    add('--hallucinate', action='store_true', help='also learn to answer when depth is lost')
    add('--start', metavar='TASK', help="begin as this task's streams, not as the backbone")
    add('--epochs', type=options.between(int, 1, 100_000), help="default: the recipe's")
    add('--recipe', help=f'{", ".join(recipe_names())}, or a YAML file')
    add('--seed', type=options.between(int, 0, 2**32 - 1), default=0)
    add('--backgrounds', type=Path, metavar='FOLDER', help='photos to paste things onto')
    add(
        '--strangers',
        type=Path,
        action='append',
        default=[],
        metavar='DATA',
        help='things or places to refuse',
    )
    add(
        '--teacher-cache',
        type=Path,
        metavar='FOLDER',
        help='keep what the teacher saw, for later runs',
    )
    add('--origin', default='', help='for the file: whose data it learned from')
    add('--terms', default='', help="for the file: that data's terms of use")
    add('--description', default='', help='a sentence for the file: what it is for')
    options.add_trial(parser)
    options.add_mesh_unit(parser)
    options.add_machine(parser)


def run(args: argparse.Namespace) -> None:
    out = options.task_out(args)
    backbone = load_backbone(args.backbone)
    job = plan_job(
        TrainingOptions(**{f.name: getattr(args, f.name) for f in fields(TrainingOptions)}),
        backbone,
    )

    from triathlon_ros.training.train import train

    out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(out.parent, os.W_OK):
        raise BadInput(f"{out.parent} can't be written to")
    for checkpoint in out.parent.glob(f'{glob.escape(out.name)}*.checkpoint'):
        print(f'resuming from {checkpoint}', file=sys.stderr)
    print(*_overview(job), sep='\n', file=sys.stderr)
    keep_freed_memory()
    report = partial(print, file=sys.stderr)
    task = train(job, backbone, out, args.device, report, quiet=False, keeps_surfaces=True)
    for warning in _warnings(task):
        print(f'warning: {warning}', file=sys.stderr)
    print(*_summary(task, out), sep='\n')


def _overview(job: TrainingJob) -> Iterator[str]:
    samples = job.dataset.train
    totals = f'{len(samples)} samples of {len(job.labels)} labels'
    if job.kind != 'detect' and (unknown := sum(not sample.label for sample in samples)):
        totals = (
            f'{len(samples) - unknown} samples of {len(job.labels)} labels, and {unknown} unknown'
        )
    yield f'{job.kind}, {job.modality}, {job.method}: {totals}'
    counts = Counter(label for sample in samples for label in sample.labels)
    yield ', '.join(f'{label} ({counts[label]})' for label in job.labels)
    yield from job.dataset.notes()


def _summary(task: Task, file: Path) -> Iterator[str]:
    info, training = task.info, task.info.training
    yield (
        f'wrote {file} ({file.stat().st_size / 1e6:.1f} MB): {info.accuracy[info.modality]:.1f}% '
        f'on {training["validation_samples"]} validation samples'
    )
    for name, record in (('', training), ('hallucination: ', training.get('hallucination', {}))):
        if 'epoch' in record and record['epoch'] < record['recipe']['epochs']:
            yield f'{name}kept epoch {record["epoch"]}, which validated far better than the last'
    if task.hallucinates():
        yield f'without depth: {info.accuracy["hallucinated"]:.1f}%'
    if 'confusions' in training and len(info.labels) > 1:
        pairs = [f'{truth} taken for {given} ({n})' for truth, given, n in training['confusions']]
        yield f'most confused: {", ".join(pairs) or "none"}'
    for modality, loss in info.int8_loss.items():
        precision = 'int8' if MODALITIES[modality][-1] in info.int8_streams else 'fp32'
        yield f'{modality}: int8 loses {loss:.2f} points, so a CPU runs {precision}'
    path = file.absolute()
    # JSON is YAML too, and keeps any path a string.
    request = json.dumps({'task': str(path)}, ensure_ascii=False)
    folders = shlex.quote(f'task_folders:={path.parent}')
    yield f'To load it into a node that was started with {folders}:'
    call = 'ros2 service call /triathlon/load_task triathlon_ros/srv/LoadTask'
    yield f'  {call} {shlex.quote(request)}'


def _warnings(task: Task) -> Iterator[str]:
    training = task.info.training
    if (
        accuracy := task.info.accuracy[task.info.modality]
    ) < POOR_ACCURACY and 'confusions' in training:
        yield f'only {accuracy:.0f}% of validation is right. Train longer, or on more data.'
    if untested := training.get('untested_labels'):
        yield f'validation has nothing of {", ".join(untested)}. Add another take or group of each.'
