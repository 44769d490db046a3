"""Measure a task on a data set's test split."""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from triathlon_ros.cli import options
from triathlon_ros.cli.output import print_facts
from triathlon_ros.errors import BadInput
from triathlon_ros.evaluation.assessment import Trial
from triathlon_ros.tasks.kinds import KINDS
from triathlon_ros.tasks.question import Question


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
    add('--strangers', type=Path, metavar='DATA', help='more test objects, which it should refuse')
    options.add_trial(parser)
    options.add_mesh_unit(parser)
    options.add_json(parser)
    options.add_serving(parser)


def run(args: argparse.Namespace) -> None:
    toolbox = options.load_toolbox(args)
    task = toolbox.load(args.task)
    modality = task.checked_modality(args.modality)
    if KINDS[task.info.kind].detects and (args.strangers or args.box_error):
        raise BadInput('a task that detects is given no boxes, so neither poor nor strange ones')
    samples = options.samples_to_test(task, args.data, task.info.kind, args.trial, args.mesh_unit)
    if args.strangers:
        others = options.samples_to_test(task, args.strangers, 'object')
        samples += [replace(sample, label='') for sample in others]
    question = Question(task.name, min_score=args.min_score, modality=args.modality)
    trial = Trial(toolbox, question, args.box_error, args.depth_holes, not sys.stderr.isatty())
    summary = trial.assess(samples).summary()
    if summary['hallucinated'] == summary['samples']:
        modality = 'hallucinated'
    facts = {'task': task.name, 'kind': task.info.kind, 'modality': modality}
    print_facts(facts | summary, args.json)
