"""`triathlon teach --label`: teach the running node what its camera sees."""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import math
import re
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image

from triathlon_ros.cli import options
from triathlon_ros.drawing import save_picture
from triathlon_ros.errors import BadFrame, BadInput, Overdue
from triathlon_ros.fewshot.lesson import TaughtView
from triathlon_ros.names import known_spelling

if TYPE_CHECKING:
    from triathlon_ros.ros.client import TriathlonClient

# Never a kind's default task: teaching that would change every caller's answers.
DEFAULT_TASKS = {'object': 'things', 'scene': 'places', 'pose': 'scans'}
TIMEOUT = 10.0  # seconds
SCAN_VIEWS = 12
TRIES = 3  # for each of several views: a thing that is being turned may be blurred
COLUMNS, ROWS = 64, 20  # at most, for a picture in the terminal
# xterm's colours from number 16 on, which every terminal has: a cube, and then greys.
FIRST_COLOR = 16
PALETTE = np.array(
    [
        *itertools.product((0, 95, 135, 175, 215, 255), repeat=3),
        *([grey] * 3 for grey in range(8, 248, 10)),
    ]
)


def configure(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group('teaching the running node, in place of SOURCE and --out')
    add = group.add_argument
    add('--label', help='what its camera sees; or with --kind pose, what SOURCE shows')
    add('--task', help='it is created if it is new (default: things, places or scans, by kind)')
    add('--box', type=options.box, metavar='X,Y,W,H', help='default: the thing nearest the middle')
    add(
        '--pause',
        type=options.between(float, 0, 60),
        default=2.0,
        metavar='SECONDS',
        help='between several --views, to turn the thing (default: 2)',
    )
    add('--crop', type=Path, metavar='PICTURE', help='save the crops that were taken, side by side')
    add('--forget', action='store_true', help='remove the label, with all its views')
    add('--node', default='/triathlon', help='default: /triathlon')


def is_requested(args: argparse.Namespace) -> bool:
    """Whether the node is to be taught. It raises if the arguments make no file either."""
    is_scan = args.label is not None and args.source and (args.kind == 'pose' or args.trained)
    if args.label is not None and not is_scan:
        return True
    if args.forget or args.task or args.crop or (args.box and not is_scan):
        raise BadInput('--forget, --task, --box and --crop are for the running node; give --label')
    if not (args.source and args.out and (args.kind or args.trained)):
        raise BadInput(
            'give --label to teach the running node, or SOURCE, --kind and --out to make a file'
        )
    return False


def run(args: argparse.Namespace) -> None:
    _check(args)
    from triathlon_ros.ros.client import TriathlonClient
    from triathlon_ros.ros.standalone import standalone_node

    with (
        standalone_node('triathlon_teach') as node,
        TriathlonClient(node, args.node, TIMEOUT) as client,
    ):
        try:
            task = _task(args, {name: each.labels for name, each in client.tasks.items()})
        except Overdue as error:
            raise Overdue(f'{error}; start the node, or give its name with --node') from None
        if args.forget:
            print(client.forget(task, args.label).message)
            return
        views: list[TaughtView] = []
        args.views = args.views or (SCAN_VIEWS if args.kind == 'pose' else 1)
        for number in range(args.views):
            if number:
                step = ' by about 30 degrees' * (args.kind == 'pose')
                print(f'Turn it{step}, or move the camera...', file=sys.stderr)
                time.sleep(args.pause)
            views.append(view := _view(client, task, args))
            if sys.stdout.isatty():
                print(_terminal_picture(view.crop))
            print(f'took {view.box}: {view.message}', flush=True)
            if args.crop:
                save_picture(_side_by_side(views), args.crop)


def _check(args: argparse.Namespace) -> None:
    if args.source or args.out or args.trained or args.ply:
        raise BadInput(
            '--label teaches the running node, so it takes no SOURCE, --out, --ply or --from; '
            'to scan a thing in from files, give SOURCE, --kind pose and --out'
        )
    if args.crop and not (
        args.crop.suffix.lower() in ('.png', '.jpg', '.jpeg') and args.crop.parent.is_dir()
    ):
        raise BadInput('--crop must be a .png or .jpg file, in a folder that exists')
    if not re.fullmatch(r'/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*', args.node, re.ASCII):
        raise BadInput(f"--node must be a node's name, such as /front/triathlon, not {args.node!r}")
    if importlib.util.find_spec('rclpy') is None:
        raise BadInput('teaching the running node needs ROS 2: source your ROS setup')


def _task(args: argparse.Namespace, labels: Mapping[str, Sequence[str]]) -> str:
    """A room's name means that room again, and not the thing in the middle of it."""
    if args.task is not None:
        return args.task
    for kind, task in DEFAULT_TASKS.items():
        known = labels.get(task, ())
        if kind == args.kind or (not args.kind and known_spelling(args.label, known) in known):
            return task
    return DEFAULT_TASKS['object']


def _view(client: TriathlonClient, task: str, args: argparse.Namespace) -> TaughtView:
    teach = partial(client.teach, task, args.label, args.box, args.kind or '')
    for _ in range(TRIES - 1 if args.views > 1 else 0):
        try:
            return teach()
        except BadFrame as error:
            print(f'{error}; trying again', file=sys.stderr)
            time.sleep(args.pause)
    return teach()


def _side_by_side(views: list[TaughtView]) -> Image.Image:
    height = max(len(view.crop) for view in views)
    crops = [np.pad(view.crop, ((0, height - len(view.crop)), (0, 0), (0, 0))) for view in views]
    return Image.fromarray(np.hstack(crops))


def _terminal_picture(color: np.ndarray) -> str:
    """As coloured text, for a robot that is reached by ssh. A character is two pixels high."""
    height, width = color.shape[:2]
    scale = min(min(COLUMNS, shutil.get_terminal_size().columns) / width, 2 * ROWS / height)
    size = max(round(width * scale), 1), 2 * math.ceil(height * scale / 2)
    small = cv2.resize(color, size, interpolation=cv2.INTER_AREA)
    codes = FIRST_COLOR + np.square(small[:, :, None] - PALETTE).sum(axis=-1).argmin(axis=-1)
    return '\n'.join(
        ''.join(f'\x1b[38;5;{a};48;5;{b}m\u2580' for a, b in zip(*rows, strict=True)) + '\x1b[0m'
        for rows in zip(codes[::2], codes[1::2], strict=True)
    )
