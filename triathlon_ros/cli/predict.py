"""Ask a task about one picture."""

from __future__ import annotations

import argparse
from pathlib import Path

from triathlon_ros.cli import options
from triathlon_ros.cli.output import answer_facts, answer_text, print_facts
from triathlon_ros.cli.picture_file import PictureFile
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.files import MILLIMETRE
from triathlon_ros.frames.frame import Intrinsics
from triathlon_ros.tasks.answer import or_raise
from triathlon_ros.tasks.question import Depth, Question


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
    add(
        '--intrinsics',
        type=options.four_numbers,
        metavar='FX,FY,CX,CY',
        help='for a pose or a position',
    )
    options.add_question(parser)
    options.add_json(parser)
    options.add_serving(parser)


def run(args: argparse.Namespace) -> None:
    toolbox = options.load_toolbox(args)
    task = toolbox.load(args.task)
    box_task = toolbox.load(args.box_task).name if args.box_task else ''
    picture = PictureFile(args.image)
    box = picture.in_frame_pixels(args.box)
    question = Question(
        task.name, box, args.min_score, box_task, args.label, modality=args.modality
    )
    needs = toolbox.needs(question)
    if needs.depth is Depth.REQUIRED and not args.depth:
        other = ', or --modality rgb' if 'rgb' in task.heads and task.reads_depth() else ''
        raise BadInput(f"the task '{task.name}' needs depth: pass --depth FILE{other}")
    if needs.intrinsics and not args.intrinsics:
        raise BadInput(f"the task '{task.name}' needs --intrinsics FX,FY,CX,CY")
    intrinsics = Intrinsics(*args.intrinsics) if args.intrinsics else None
    files = picture.files(args.depth, intrinsics, args.depth_unit)
    answer = or_raise(*toolbox.answer(files.load(needs.depth is not Depth.UNUSED), [question]))
    answer = picture.in_file_pixels(answer)
    if args.json:
        print_facts({'task': task.name, **answer_facts(answer)}, as_json=True)
    else:
        print(answer_text(answer))
