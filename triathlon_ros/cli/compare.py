"""Compare colour, hallucination and RGB-D on a test split, with paired intervals."""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from triathlon_ros.cli import options
from triathlon_ros.datasets import read_dataset
from triathlon_ros.errors import BadInput
from triathlon_ros.evaluation.evaluate import evaluate
from triathlon_ros.evaluation.predictions import Experiment
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.question import Question
from triathlon_ros.tasks.task import Task
from triathlon_ros.tasks.task_file import read_task

COLOR, HALLUCINATED = 'colour only', 'hallucinated'


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_task(parser)
    add = parser.add_argument
    add('data', type=Path, metavar='DATA')
    add('others', nargs='*', metavar='OTHER', help='the same task with another third stream')
    options.add_trial(parser)
    options.add_mesh_unit(parser)
    options.add_json(parser)
    options.add_serving(parser)


def run(args: argparse.Namespace) -> None:
    task, toolbox = _hallucinating(args.task), options.load_toolbox(args)
    contenders = {
        COLOR: (task, 'rgb'),
        HALLUCINATED: (task, 'hallucinated'),
        'RGB-D': (task, 'rgbd'),
        'RGB-D, depth zeroed': (_with_depth_zeroed(task), 'rgbd'),
        **{source: (_hallucinating(source), 'hallucinated') for source in args.others},
    }
    experiments = {}
    for name, (each, modality) in contenders.items():
        if each.info.labels != task.info.labels:
            raise BadInput(f'{name} has other labels than {args.task}')
        toolbox.load(replace(each, name=name))
        experiments[name] = Experiment(
            toolbox, Question(name, modality=modality), quiet=not sys.stderr.isatty()
        )
    dataset = read_dataset(args.data, task.info.kind, args.trial, args.mesh_unit)
    samples = options.dataset_to_test(task, dataset).test
    results = {name: evaluate(each, samples) for name, each in experiments.items()}
    rows = [
        {
            'name': name,
            'accuracy': each.summary['accuracy'],
            'by_label': each.summary['by_label'],
            'lead_over': {base: each.lead_over(results[base]) for base in (COLOR, HALLUCINATED)},
        }
        for name, each in results.items()
    ]
    if args.json:
        print(json.dumps(rows))
        return
    width = max(map(len, contenders))
    print(f'{"":{width}}  accuracy  {"lead over colour only":24}lead over hallucinated')
    for row in rows:
        leads = (
            '{:+.1f} ({:+.1f} to {:+.1f})'.format(lead['points'], *lead['interval'])
            for lead in row['lead_over'].values()
        )
        print('{:{}}  {:8.1f}  {:24}{}'.format(row['name'], width, row['accuracy'], *leads))


def _hallucinating(source: str) -> Task:
    task = read_task(find_task(source))
    if not {'rgb', 'hallucinated'} <= task.heads.keys():
        raise BadInput(f'{source} must be trained with --hallucinate, and with late fusion')
    return task


class _Zeros(InputSpec):
    def picture(self, frame: Frame, box: Box, turns: int = 0) -> np.ndarray:
        return np.zeros((*self.size[::-1], 3), np.float32)


def _with_depth_zeroed(task: Task) -> Task:
    """Its depth stream gets a black picture, as in a system without a fallback."""
    inputs = task.info.inputs | {'depth': _Zeros(**vars(task.info.inputs['depth']))}
    return replace(task, info=replace(task.info, inputs=inputs))
