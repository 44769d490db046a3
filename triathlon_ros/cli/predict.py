"""Ask a task about one picture."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from PIL import Image, ImageDraw

from triathlon_ros.cli import options
from triathlon_ros.cli.output import answer_facts, answer_text, print_facts
from triathlon_ros.datasets.sample import ImageFiles
from triathlon_ros.drawing import draw_answer, draw_region, save_picture
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.files import MILLIMETRE, picture_size, read_depth, read_mask
from triathlon_ros.frames.frame import Box, Frame, Intrinsics, stretched
from triathlon_ros.tasks.answer import Answer, Detection, or_raise
from triathlon_ros.tasks.question import Depth, Question
from triathlon_ros.tasks.task import Task


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_task(parser)
    add = parser.add_argument
    # With nargs='?', an option before IMAGE would be an error.
    add(
        'image', type=Path, metavar='IMAGE', help='meshes without colours need none'
    ).required = False
    add_depth_and_intrinsics(parser)
    options.add_question(parser)
    add('--find', action='store_true', help="find a pose task's meshes in the whole picture")
    add('--ignore', type=Path, metavar='FILE', help='a PNG: not black where nothing is to be found')
    add('--draw', type=Path, metavar='FILE', help='save IMAGE with the answer drawn on it')
    options.add_json(parser)
    options.add_serving(parser)


def run(args: argparse.Namespace) -> None:
    if args.draw:
        _check_picture_name(args.draw, [args.image, args.depth, args.ignore])
    toolbox = options.load_toolbox(args)
    task = toolbox.load(args.task)
    box_task = toolbox.load(args.box_task).name if args.box_task else ''
    if not (args.image or args.depth):
        raise BadInput('give an IMAGE, or for meshes without colours at least --depth FILE')
    picture = PictureFile(args.image or args.depth)
    if args.roi and (args.box or not (args.find or task.info.kind == 'detect')):
        raise BadInput('--roi is for a task that detects, or for --find, and in place of --box')
    box = picture.in_frame_pixels(args.roi or args.box)
    kind = 'detect' if args.find else ''
    question = Question(
        task.name, box, args.min_score, box_task, args.label, kind, args.modality, args.outlines
    )
    question = replace(question, masks=args.masks)
    needs = toolbox.needs(question)
    if needs.color and args.image in (None, args.depth):
        raise BadInput(f"the task '{task.name}' needs a picture: give an IMAGE as well as depth")
    if needs.depth is Depth.REQUIRED and not args.depth:
        other = ', or --modality rgb' if 'rgb' in task.heads and task.reads_depth() else ''
        raise BadInput(f"the task '{task.name}' needs depth: pass --depth FILE{other}")
    if needs.intrinsics and not args.intrinsics:
        raise BadInput(f"the task '{task.name}' needs --intrinsics FX,FY,CX,CY")
    intrinsics = Intrinsics(*args.intrinsics) if args.intrinsics else None
    if args.image in (None, args.depth):
        frame = Frame.from_depth(read_depth(args.depth, args.depth_unit), intrinsics)
    else:
        files = picture.files(args.depth, intrinsics, args.depth_unit)
        frame = files.load(needs.depth is not Depth.UNUSED)
    if args.ignore:
        frame = replace(frame, ignore=read_mask(args.ignore))
    answer = or_raise(options.confined(args, toolbox.answer(frame, [question])[0], question))
    if args.draw:
        save_picture(_drawn(frame, box, answer, toolbox.tasks), args.draw)
    answer = picture.in_file_pixels(answer)
    if args.json:
        print_facts({'task': task.name, **answer_facts(answer)}, as_json=True)
    else:
        print(answer_text(answer))


def _check_picture_name(out: Path, inputs: list[Path | None]) -> None:
    if out.suffix.lower() not in ('.png', '.jpg', '.jpeg'):
        raise BadInput(f'--draw must end in .png or .jpg, and {out} does not')
    if out.exists() and any(each and each.exists() and out.samefile(each) for each in inputs):
        raise BadInput(f'--draw would replace the input {out}; choose another name')


def _drawn(frame: Frame, box: Box | None, answer: Answer, tasks: Mapping[str, Task]) -> Image.Image:
    picture = Image.fromarray(frame.shown)
    draw = ImageDraw.Draw(picture)
    draw_region(draw, frame, box, 1)
    draw_answer(draw, answer, box or frame.whole, 1, frame.intrinsics, tasks)
    return picture


def add_depth_and_intrinsics(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--depth', type=Path, metavar='FILE', help='a 16-bit PNG, aligned to IMAGE')
    add_calibration(parser)


def add_calibration(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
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


class PictureFile:
    """A picture that is named on the command line. One too large for a frame is answered shrunk.

    The user's boxes and intrinsics, and the answer's boxes, are in the file's own pixels.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, picture_size(path)
        (width, height), shown = self._size.read, self._size.shown
        self._x, self._y = width / shown[0], height / shown[1]

    def files(self, depth: Path | None, intrinsics: Intrinsics | None, unit: float) -> ImageFiles:
        scaled = intrinsics and intrinsics.scaled(self._x, self._y)
        return ImageFiles(self._path, depth, scaled, unit, max_side=self._size.max_side)

    def in_frame_pixels(self, box: Box | None) -> Box | None:
        if box is None or not self._size.max_side:
            return box
        width, height = self._size.shown
        if not (0 <= box.x <= width - box.width and 0 <= box.y <= height - box.height):
            raise BadInput(f'the box {box} reaches outside the {width}x{height} image')
        return box.scaled(self._x, self._y).clipped(*self._size.read)

    def in_file_pixels(self, answer: Answer) -> Answer:
        if not answer.detections:
            return answer
        return replace(answer, detections=tuple(map(self._enlarged, answer.detections)))

    def _enlarged(self, found: Detection) -> Detection:
        box = found.box.scaled(1 / self._x, 1 / self._y).clipped(*self._size.shown)
        corners = ((int((x + 0.5) / self._x), int((y + 0.5) / self._y)) for x, y in found.outline)
        size = int(box.width), int(box.height)
        mask = None if found.mask is None else stretched(found.mask, size)
        return replace(found, box=box, outline=tuple(corners), mask=mask)
