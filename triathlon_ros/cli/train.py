"""Teach a new task. Repeat an interrupted command to resume it."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

import msgspec

from triathlon_ros.cli import options
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.photos import training_photos
from triathlon_ros.errors import BadInput
from triathlon_ros.methods import method_names
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.kinds import KINDS
from triathlon_ros.tasks.task_file import SUFFIX
from triathlon_ros.training.job import Job
from triathlon_ros.training.recipe import load_recipe, recipe_names

ENOUGH_VALIDATION = 50


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('data', type=Path, metavar='DATA', help='a data set; its layout is recognised')
    add('--kind', type=str.lower, choices=KINDS, required=True)
    add('--out', type=Path, required=True, metavar='FILE', help=f'NAME{SUFFIX}')
    add('--method', type=str.lower, choices=method_names(), default='bat', help='default: bat')
    options.add_modality(parser, 'rgbd if every sample has depth, else rgb')
    add('--epochs', type=options.between(int, 1, 100_000), help="default: the recipe's")
    add('--recipe', default='default', help=f'{", ".join(recipe_names())}, or a YAML file')
    add('--seed', type=options.between(int, 0, 2**32 - 1), default=0)
    add('--backgrounds', type=Path, metavar='FOLDER', help='photos to paste pose objects onto')
    add('--description', default='', help='a sentence for the file: what it was trained on')
    add('--force', action='store_true', help='replace FILE if it exists')
    options.add_trial(parser)
    options.add_machine(parser)


def run(args: argparse.Namespace) -> None:
    out: Path = args.out
    if out.suffix != SUFFIX:
        raise BadInput(f'--out must end in {SUFFIX}, as in {out.stem or "NAME"}{SUFFIX}')
    if out.is_dir() or (out.exists() and not args.force):
        raise BadInput(f'{out} exists; choose another name, or pass --force to replace a file')
    job = _job(args)
    backbone = load_backbone(args.backbone)

    from triathlon_ros.training.train import train

    out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(out.parent, os.W_OK):
        raise BadInput(f"{out.parent} can't be written to")
    if Path(f'{out}.checkpoint').exists():
        print(f'resuming from {out}.checkpoint', file=sys.stderr)
    print(
        f'{job.kind}, {job.modality}, {job.method}: '
        f'{len(job.dataset.train)} samples of {len(job.labels)} labels',
        file=sys.stderr,
    )
    task = train(job, backbone, out, args.device, lambda r: print(r, file=sys.stderr), quiet=False)
    held_out = task.info.training['validation_samples']
    if held_out < ENOUGH_VALIDATION:
        print(
            f'warning: with so few validation samples ({held_out}; it takes {ENOUGH_VALIDATION}), '
            'the task may refuse its own classes, or accept other things. Add pictures.',
            file=sys.stderr,
        )
    print(
        f'wrote {out} ({out.stat().st_size / 1e6:.1f} MB): {task.info.accuracy[job.modality]:.1f}% '
        f'on {held_out} validation samples'
    )


def _job(args: argparse.Namespace) -> Job:
    dataset = read_dataset(args.data, args.kind, args.trial)
    has_depth = all(sample.source.has_depth for sample in dataset.train)
    modality = args.modality or ('rgbd' if has_depth else 'rgb')
    recipe = load_recipe(args.recipe, args.kind, modality, args.method)
    if args.epochs:
        recipe = msgspec.structs.replace(recipe, epochs=args.epochs, min_steps=0)
    if args.backgrounds and not any(sample.mask for sample in dataset.train):
        raise BadInput(f'--backgrounds needs object masks, and {args.data} has none')
    photos = training_photos(args.backgrounds) if args.backgrounds else ()
    return Job(
        dataset, args.kind, args.method, modality, recipe, args.seed, photos, args.description
    )
