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
from triathlon_ros.runner import FollowUp
from triathlon_ros.toolbox import Toolbox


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
    add(
        '--intrinsics',
        type=options.four_numbers,
        metavar='FX,FY,CX,CY',
        help='for a pose or a position',
    )
    options.add_detection(parser)
    options.add_modality(parser)
    options.add_json(parser)
    options.add_serving(parser)


def run(args: argparse.Namespace) -> None:
    toolbox = Toolbox([], args.device, args.backbone, args.precision)
    task = toolbox.load(args.task)
    runner = toolbox.runner(task.name)
    if args.box_task and not runner.kind.detects:
        raise BadInput(f"--box-task needs a task that detects, and '{task.name}' doesn't")
    follow_up = (
        FollowUp(toolbox.runner(toolbox.load(args.box_task).name)) if args.box_task else None
    )
    if task.reads_depth(args.modality) and not (args.depth or task.hallucinates(args.modality)):
        other = ', or --modality rgb' if 'rgb' in task.heads else ''
        raise BadInput(f"the task '{task.name}' needs depth: pass --depth FILE{other}")
    if runner.kind.needs_intrinsics and not args.intrinsics:
        raise BadInput(f"the task '{task.name}' needs --intrinsics FX,FY,CX,CY")
    intrinsics = Intrinsics(*args.intrinsics) if args.intrinsics else None
    frame = ImageFiles(args.image, args.depth, intrinsics, args.depth_unit).load(
        task.reads_depth(args.modality) or runner.kind.gives_position
    )
    answer = runner.answer(frame, args.box, args.modality, args.min_score, follow_up)
    if args.json:
        print_facts({'task': task.name, **answer_facts(answer)}, as_json=True)
    else:
        print(answer_text(answer))
