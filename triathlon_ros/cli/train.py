"""Teach a new task. Repeat an interrupted command to resume it."""

from __future__ import annotations

import argparse
import glob
import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from triathlon_ros.cli import options, training_summary
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.photos import training_photos
from triathlon_ros.errors import BadInput
from triathlon_ros.methods import method_names
from triathlon_ros.tasks.backbone import Backbone, load_backbone
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.kinds import KINDS
from triathlon_ros.tasks.task import SENSED, Task
from triathlon_ros.tasks.task_file import SUFFIX, read_task
from triathlon_ros.training.job import Job
from triathlon_ros.training.recipe import Recipe, load_recipe, recipe_names


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('data', type=Path, metavar='DATA', help='a data set; its layout is recognised')
    start = parser.add_mutually_exclusive_group(required=True).add_argument
    start('--kind', type=str.lower, choices=KINDS)
    start('--from', dest='finished', metavar='TASK', help='an RGB-D task, to add --hallucinate to')
    add('--out', type=Path, required=True, metavar='FILE', help=f'NAME{SUFFIX}')
    add('--method', type=str.lower, choices=method_names(), help='default: bat')
    options.add_modality(parser, 'rgbd if every sample has measured depth, else rgb', SENSED)
    add('--hallucinate', action='store_true', help='also learn to answer when depth is lost')
    add('--start', metavar='TASK', help="begin as this task's streams, not as the backbone")
    add('--epochs', type=options.between(int, 1, 100_000), help="default: the recipe's")
    add('--recipe', help=f'{", ".join(recipe_names())}, or a YAML file')
    add('--seed', type=options.between(int, 0, 2**32 - 1), default=0)
    add('--backgrounds', type=Path, metavar='FOLDER', help='photos to paste pose objects onto')
    add('--description', default='', help='a sentence for the file: what it was trained on')
    add('--force', action='store_true', help='replace FILE if it exists')
    options.add_trial(parser)
    options.add_mesh_unit(parser)
    options.add_machine(parser)


def run(args: argparse.Namespace) -> None:
    out: Path = args.out
    if out.suffix != SUFFIX:
        raise BadInput(f'--out must end in {SUFFIX}, as in {out.stem or "NAME"}{SUFFIX}')
    if out.is_dir() or (out.exists() and not args.force):
        raise BadInput(f'{out} exists; choose another name, or pass --force to replace a file')
    finished = read_task(find_task(args.finished)) if args.finished else None
    backbone = load_backbone(args.backbone)
    job = _addition(args, finished, backbone) if finished else _job(args)
    if args.start:
        job = replace(job, start=_start(args.start, job, backbone))

    from triathlon_ros.training.train import train

    out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(out.parent, os.W_OK):
        raise BadInput(f"{out.parent} can't be written to")
    for checkpoint in out.parent.glob(f'{glob.escape(out.name)}*.checkpoint'):
        print(f'resuming from {checkpoint}', file=sys.stderr)
    print(*training_summary.overview(job), sep='\n', file=sys.stderr)
    task = train(job, backbone, out, args.device, partial(print, file=sys.stderr), False, finished)
    for warning in training_summary.warnings(task):
        print(f'warning: {warning}', file=sys.stderr)
    print(*training_summary.summary(task, out), sep='\n')


def _job(args: argparse.Namespace, recorded: Recipe | None = None) -> Job:
    dataset = read_dataset(args.data, args.kind, args.trial, args.mesh_unit)
    method = args.method or 'bat'
    has_depth = all(sample.source.has_depth for sample in dataset.train)
    if not (has_depth or args.modality) and any(s.source.has_depth for s in dataset.train):
        without = next(s.source for s in dataset.train if not s.source.has_depth)
        print(f'training on colour alone, since {without} has no depth', file=sys.stderr)
    # Rendered depth is cleaner than a camera's, so a task reads it only when told to.
    reads_depth = has_depth and (dataset.origin != 'meshes' or args.hallucinate)
    modality = args.modality or ('rgbd' if reads_depth else 'rgb')
    if args.hallucinate and modality != 'rgbd':
        raise BadInput('--hallucinate learns from colour and depth: it needs both for every sample')
    recipe = load_recipe(args.recipe or 'default', args.kind, modality, method, dataset.origin)
    if recorded and not args.recipe:
        recipe = recorded
    if args.epochs:
        recipe = msgspec.structs.replace(recipe, epochs=args.epochs, min_steps=0)
    if args.backgrounds and not any(sample.mask for sample in dataset.train):
        raise BadInput(f'--backgrounds needs object masks, and {args.data} has none')
    photos = training_photos(args.backgrounds) if args.backgrounds else ()
    details = args.seed, photos, args.description, args.hallucinate
    return Job(dataset, args.kind, method, modality, recipe, *details, int8=True)


def _start(source: str, job: Job, backbone: Backbone) -> Task:
    task = read_task(find_task(source))
    task.check_backbone(backbone)
    if task.info.method != job.method:
        raise BadInput(f"to start from the task '{task.name}', pass --method {task.info.method}")
    if not task.streams.keys() & job.inputs.keys():
        raise BadInput(f"the task '{task.name}' has no {job.modality} stream to start from")
    return task


def _addition(args: argparse.Namespace, task: Task, backbone: Backbone) -> Job:
    """The job that adds hallucination to a finished task."""
    info = task.info
    if args.start:
        raise BadInput('--from keeps the streams of its task; leave out --start')
    if not args.hallucinate:
        raise BadInput('--from only adds hallucination to a task; pass --hallucinate with it')
    if info.modality != 'rgbd':
        raise BadInput(f"the task '{task.name}' is {info.modality}; hallucination needs rgbd")
    task.check_backbone(backbone)
    own = {'kind': info.kind, 'method': info.method, 'modality': info.modality}
    for name, value in own.items():
        if getattr(args, name) not in (None, value):
            raise BadInput(f"the {name} of the task '{task.name}' is {value}; leave out --{name}")
    if info.training.get('background_photos') and not args.backgrounds:
        raise BadInput(f"the task '{task.name}' was trained with --backgrounds; give them again")
    try:
        recorded = msgspec.convert(info.training.get('recipe'), Recipe)
    except msgspec.ValidationError as error:
        raise BadInput(f"the task '{task.name}' doesn't record its recipe: {error}") from None
    job = _job(argparse.Namespace(**vars(args) | own), recorded)
    if job.labels != info.labels:
        odd = min(set(job.labels) ^ set(info.labels))
        raise BadInput(f"{args.data} and the task '{task.name}' differ in the label '{odd}'")
    # Another cut would calibrate the new head on pictures that the colour stream has learned.
    kept = {'validation_share': recorded.validation_share, 'rotation_form': info.rotation_form}
    return replace(job, recipe=msgspec.structs.replace(job.recipe, **kept))
