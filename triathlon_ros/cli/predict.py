"""Ask a task about one picture."""

from __future__ import annotations

import argparse
from pathlib import Path

from triathlon_ros.cli import options
from triathlon_ros.cli.output import answer_facts, answer_text, print_facts
from triathlon_ros.datasets.sample import ImageFiles
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.files import MILLIMETRE
from triathlon_ros.frames.frame import Intrinsics


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_task(parser)
    add = parser.add_argument
    add('image', type=Path, metavar='IMAGE')
    add('--depth', type=Path, metavar='FILE', help='a 16-bit PNG, aligned to IMAGE')
    add(
        '--depth-unit',
        type=options.between(float, 1e-6, 1),
        default=MILLIMETRE,
        metavar='METRES',
        help='default: 0.001',
    )
    options.add_box(parser)
    add('--intrinsics', type=options.four_numbers, metavar='FX,FY,CX,CY', help='a pose needs them')
    options.add_min_score(parser)
    options.add_modality(parser)
    options.add_json(parser)
    options.add_serving(parser)


def run(args: argparse.Namespace) -> None:
    runner = options.load_runner(args)
    task = runner.task
    if task.reads_depth(args.modality) and not (args.depth or task.hallucinates(args.modality)):
        other = ', or --modality rgb' if 'rgb' in task.heads else ''
        raise BadInput(f"the task '{task.name}' needs depth: pass --depth FILE{other}")
    if runner.kind.needs_intrinsics and not args.intrinsics:
        raise BadInput(f"the task '{task.name}' needs --intrinsics FX,FY,CX,CY")
    intrinsics = Intrinsics(*args.intrinsics) if args.intrinsics else None
    frame = ImageFiles(args.image, args.depth, intrinsics, args.depth_unit).load(
        task.reads_depth(args.modality) or runner.kind.gives_position
    )
    answer = runner.answer(frame, args.box, args.modality, args.min_score)
    if args.json:
        print_facts({'task': task.name, **answer_facts(answer)}, as_json=True)
    else:
        print(answer_text(answer))
