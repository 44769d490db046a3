"""Compare colour, hallucination and RGB-D on a test split, with paired intervals."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

from triathlon_ros.cli import options
from triathlon_ros.datasets import read_test_split
from triathlon_ros.errors import BadInput
from triathlon_ros.evaluation.comparison import ZeroedDepth, compare
from triathlon_ros.runner import TaskRunner
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.toolbox import Toolbox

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
    toolbox = Toolbox([], args.device, args.backbone, args.precision)

    def hallucinating(source: str) -> TaskRunner:
        task = toolbox.load(source)
        if not {'rgb', 'hallucinated'} <= task.heads.keys():
            raise BadInput(f'{source} must be trained with --hallucinate, and with late fusion')
        return toolbox.runner(task.name)

    runner = hallucinating(args.task)
    task, backbone = runner.task, load_backbone(args.backbone)
    contenders = {
        COLOR: (runner, 'rgb'),
        HALLUCINATED: (runner, 'hallucinated'),
        'RGB-D': (runner, 'rgbd'),
        'RGB-D, depth zeroed': (
            ZeroedDepth(task, backbone, toolbox.engine, args.precision),
            'rgbd',
        ),
    }
    for source in args.others:
        other = hallucinating(source)
        if other.task.info.labels != task.info.labels:
            raise BadInput(f'{source} has other labels than {args.task}')
        contenders[source] = other, 'hallucinated'
    samples = read_test_split(args.data, task.info.kind, args.trial, args.mesh_unit)
    rows = compare(contenders, samples, [COLOR, HALLUCINATED], quiet=not sys.stderr.isatty())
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
