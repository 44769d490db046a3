"""Train a new task. Repeat an interrupted command to resume it."""

from __future__ import annotations

import argparse
import glob
import os
import sys
from dataclasses import fields
from functools import partial
from pathlib import Path

from triathlon_ros.cli import options, training_summary
from triathlon_ros.errors import BadInput
from triathlon_ros.memory import keep_freed_memory
from triathlon_ros.methods import method_names
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.task import KINDS, SENSED
from triathlon_ros.training.planning import Options, plan_job
from triathlon_ros.training.recipe import recipe_names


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
    job = plan_job(Options(**{f.name: getattr(args, f.name) for f in fields(Options)}), backbone)

    from triathlon_ros.training.train import train

    out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(out.parent, os.W_OK):
        raise BadInput(f"{out.parent} can't be written to")
    for checkpoint in out.parent.glob(f'{glob.escape(out.name)}*.checkpoint'):
        print(f'resuming from {checkpoint}', file=sys.stderr)
    print(*training_summary.overview(job), sep='\n', file=sys.stderr)
    keep_freed_memory()
    report = partial(print, file=sys.stderr)
    task = train(job, backbone, out, args.device, report, quiet=False, keeps_surfaces=True)
    for warning in training_summary.warnings(task):
        print(f'warning: {warning}', file=sys.stderr)
    print(*training_summary.summary(task, out), sep='\n')
