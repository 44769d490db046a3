"""Options that several verbs share."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from triathlon_ros.camera.capture import Rig
from triathlon_ros.camera.feed import MAX_SKEW, FeedSettings
from triathlon_ros.camera.topics import GENERIC
from triathlon_ros.datasets.meshes import UNITS
from triathlon_ros.datasets.sample import Dataset
from triathlon_ros.datasets.splits import unlearned
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.observation import ROTATIONS
from triathlon_ros.inference.devices import DEVICES, PRECISIONS
from triathlon_ros.tasks.answer import Outcome
from triathlon_ros.tasks.backbone import PATH_VARIABLE
from triathlon_ros.tasks.question import Question
from triathlon_ros.tasks.regions import Workspace
from triathlon_ros.tasks.task import MODALITIES, Task
from triathlon_ros.tasks.task_file import SUFFIX
from triathlon_ros.toolbox import Toolbox

Number = TypeVar('Number', int, float)


def add_task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('task', metavar='TASK', help="a task file, or a shipped task's name")


def add_task_out(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument('--out', type=Path, required=required, metavar='FILE', help=f'NAME{SUFFIX}')
    parser.add_argument('--force', action='store_true', help='replace FILE if it exists')


def task_out(args: argparse.Namespace) -> Path:
    out: Path = args.out
    if out.suffix != SUFFIX:
        raise BadInput(f'--out must end in {SUFFIX}, as in {out.stem or "NAME"}{SUFFIX}')
    check_replaceable(out, args.force)
    return out


def check_replaceable(out: Path, force: bool) -> None:
    if out.is_dir() or (out.exists() and not force):
        raise BadInput(f'{out} exists; choose another name, or pass --force to replace a file')


def add_machine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--device', type=str.lower, choices=DEVICES, default='auto')
    add_backbone(parser)


def add_backbone(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--backbone',
        type=Path,
        metavar='FILE',
        help=f'ResNet-18 weights (default: ${PATH_VARIABLE}, else fetched once and cached)',
    )


def add_modality(
    parser: argparse.ArgumentParser,
    default: str = "the task's own, or hallucinated where depth fails",
    choices: Iterable[str] = MODALITIES,
) -> None:
    parser.add_argument('--modality', type=str.lower, choices=choices, help=f'default: {default}')


def add_serving(parser: argparse.ArgumentParser) -> None:
    add_machine(parser)
    parser.add_argument(
        '--precision',
        type=str.lower,
        choices=PRECISIONS,
        default='auto',
        help='default: int8 on a CPU for a task that validated it, and fp16 on a GPU',
    )
    add_rotation(parser)
    parser.add_argument(
        '--no-check-depth',
        dest='check_depth',
        action='store_false',
        help='use depth even where it contradicts the picture',
    )


def add_rotation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--camera-rotation',
        type=int,
        choices=ROTATIONS,
        default=0,
        help='degrees to turn the picture clockwise, to set it upright',
    )


def add_trial(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--trial', type=int, default=1, help="which of Washington's ten splits")


def add_mesh_unit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--mesh-unit', type=str.lower, choices=UNITS, help='of meshes that state none (default: mm)'
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--json', action='store_true', help='print JSON')


def load_toolbox(args: argparse.Namespace, tasks: Iterable[str] = ()) -> Toolbox:
    camera = {'check_depth': args.check_depth, 'camera_rotation': args.camera_rotation}
    return Toolbox(tasks, args.device, args.backbone, args.precision, **camera)


def dataset_to_test(task: Task, dataset: Dataset) -> Dataset:
    """Without the samples that the task has learned. What is left out is printed."""
    dataset = unlearned(dataset, task.info.training)
    for note in dataset.notes():
        print(note, file=sys.stderr)
    return dataset


def between(convert: Callable[[str], Number], low: Number, high: Number) -> Callable[[str], Number]:
    def number(text: str) -> Number:
        if not low <= convert(text) <= high:
            raise argparse.ArgumentTypeError(f'{text} is not between {low} and {high}')
        return convert(text)

    return number


def numbers(text: str) -> list[float]:
    return [float(word) for word in text.replace(',', ' ').split()]


def four_numbers(text: str) -> tuple[float, float, float, float]:
    try:
        a, b, c, d = numbers(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not four numbers with commas") from None
    return a, b, c, d


def box(text: str) -> Box:
    return Box(*four_numbers(text))


def workspace(text: str) -> Workspace:
    try:
        return Workspace.from_values(numbers(text))
    except BadInput as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_box(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--box', type=box, metavar='X,Y,W,H', help='default: the whole image')


def add_min_score(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--min-score',
        type=between(float, 0.001, 1),
        metavar='SCORE',
        help="for an OK, or for a detected box (default: the task's own, at least 0.5)",
    )


def add_question(parser: argparse.ArgumentParser) -> None:
    add_box(parser)
    parser.add_argument(
        '--box-task', metavar='TASK', help='an object or pose task, to run on every detected box'
    )
    parser.add_argument('--label', default='', help='the only one that is wanted (default: any)')
    add_min_score(parser)
    add_modality(parser)
    add = parser.add_argument
    add('--outlines', action='store_true', help='give each detection its outline')
    add('--masks', action='store_true', help='give each detection its own pixels')
    add('--roi', type=box, metavar='X,Y,W,H', help='detect only things whose middle is in here')
    add(
        '--workspace',
        type=workspace,
        metavar='X0,Y0,Z0,X1,Y1,Z1',
        help="only things in this box, in the camera's frame; join it with = if X0 is negative",
    )


def confined(args: argparse.Namespace, outcome: Outcome, question: Question) -> Outcome:
    if args.workspace and args.workspace.concerns(outcome, question):
        return args.workspace.confine(outcome)
    return outcome


def add_camera(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('--color-topic', metavar='TOPIC', help='default: found among the image topics')
    add('--depth-topic', metavar='TOPIC', help='default: found among the image topics')
    add(
        '--max-skew',
        type=between(float, 0, 5),
        default=MAX_SKEW,
        metavar='SECONDS',
        help=f'between a colour image and its depth (default: {MAX_SKEW})',
    )
    add(
        '--depth-to-color',
        type=numbers,
        metavar='X,Y,Z,QX,QY,QZ,QW',
        help='register depth with this transform; join it with = if X is negative',
    )


def feed_settings(args: argparse.Namespace, topics: dict[str, str]) -> FeedSettings:
    rig = Rig.from_values(args.depth_to_color)
    return FeedSettings(max_skew=args.max_skew, rig=rig, topics=GENERIC.topics() | topics)


def print_topics(topics: dict[str, str]) -> None:
    for name, topic in topics.items():
        print(f'{name}: {topic}', file=sys.stderr)
