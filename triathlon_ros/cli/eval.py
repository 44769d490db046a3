"""Measure a task on a data set's test split."""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from triathlon_ros.cli import options
from triathlon_ros.cli.output import print_facts
from triathlon_ros.datasets import read_dataset, read_strangers
from triathlon_ros.datasets.bop import MIN_VISIBLE, MIN_VISIBLE_TO_FIND
from triathlon_ros.datasets.sample import Sample
from triathlon_ros.errors import BadInput
from triathlon_ros.evaluation.evaluate import evaluate
from triathlon_ros.evaluation.predictions import Experiment
from triathlon_ros.names import keyword
from triathlon_ros.tasks.question import MAX_VIEWS, Question


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_task(parser)
    add = parser.add_argument
    add('data', type=Path, metavar='DATA')
    options.add_modality(parser)
    options.add_min_score(parser)
    add(
        '--box-error',
        type=options.between(float, 0, 0.5),
        default=0.0,
        metavar='SHARE',
        help='move and resize each box by this share of its size',
    )
    add(
        '--depth-holes',
        type=options.between(float, 0, 0.9),
        default=0.0,
        metavar='SHARE',
        help='remove this share of the depth, in blobs and along edges',
    )
    add(
        '--views',
        type=options.between(int, 1, MAX_VIEWS),
        default=1,
        help="ask about a scene together with others of the sample's group, this many in all",
    )
    add('--strangers', type=Path, metavar='DATA', help='more test objects, which it should refuse')
    add(
        '--label',
        type=str.lower,
        choices=('any', 'true', 'absent'),
        default='any',
        help='which object each question asks for; an absent one should be refused (default: any)',
    )
    add('--no-box', action='store_true', help='a pose task must find its meshes in the whole frame')
    add(
        '--min-visible',
        type=options.between(float, 0, 1),
        metavar='SHARE',
        help=f'of an object in BOP data; others are left out (default: {MIN_VISIBLE}, '
        f'or {MIN_VISIBLE_TO_FIND} for a task that detects)',
    )
    add(
        '--symmetric',
        action='append',
        default=[],
        metavar='LABEL',
        help='measure it by ADD-S, like those whose symmetries are known; may be repeated',
    )
    options.add_trial(parser)
    options.add_mesh_unit(parser)
    options.add_json(parser)
    options.add_serving(parser)


def run(args: argparse.Namespace) -> None:
    toolbox = options.load_toolbox(args)
    task = toolbox.load(args.task)
    modality = task.checked_modality(args.modality)
    kind = task.info.kind
    if kind == 'detect' and (args.strangers or args.box_error or args.label != 'any'):
        raise BadInput(
            'a task that detects is given no boxes, so no --strangers, --box-error or --label'
        )
    if args.no_box and (kind != 'pose' or args.strangers or args.box_error):
        raise BadInput('--no-box is for a pose task, and without --strangers or --box-error')
    question = Question(task.name, min_score=args.min_score, modality=args.modality)
    if args.no_box:
        question = replace(question, kind='detect')
        toolbox.needs(question)  # It raises for a task without meshes.
    if unknown := [n for n in args.symmetric if keyword(n) not in map(keyword, task.info.labels)]:
        raise BadInput(
            f"the task '{task.name}' has no label '{unknown[0]}', which --symmetric names"
        )
    dataset = read_dataset(args.data, kind, args.trial, args.mesh_unit, args.min_visible)
    samples = options.dataset_to_test(task, dataset).test
    if args.strangers:
        others = options.dataset_to_test(task, read_strangers(args.strangers)).test
        samples += [replace(sample, label='') for sample in others]
    experiment = Experiment(
        toolbox,
        replace(question, views=args.views),
        args.label,
        args.box_error,
        args.depth_holes,
        quiet=not sys.stderr.isatty(),
        offers_depth=True,
        meshes=dataset.meshes,
        symmetries=dataset.symmetries,
        symmetric=args.symmetric,
        occluded=_occluded(args, samples) if args.no_box else (),
    )
    summary = evaluate(experiment, samples).summary
    if args.no_box:
        modality = 'rgbd'
    elif task.without_depth() == 'rgb' and not any(each.source.has_depth for each in samples):
        modality = 'rgb'
    elif summary['hallucinated'] == summary['samples']:
        modality = 'hallucinated'
    print_facts({'task': task.name, 'kind': kind, 'modality': modality} | summary, args.json)


def _occluded(args: argparse.Namespace, samples: list[Sample]) -> list[Sample]:
    listed = read_dataset(args.data, 'pose', args.trial, args.mesh_unit, min_visible=0).test
    visible = {(each.source, each.label, each.box) for each in samples}
    return [each for each in listed if (each.source, each.label, each.box) not in visible]
