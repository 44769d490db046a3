"""Teach the node a mesh, play frames to it over DDS, and show its answers."""

from __future__ import annotations

import argparse
import importlib.util
import os
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL.Image import Image
from rclpy.node import Node

from tools.demo import picture, story
from tools.demo.asking import Exchange, Stage
from tools.demo.shots import Question, labelled_shots, motorcycle_shot
from tools.harness.bag_player import BagPlayer, transports
from tools.harness.caller import Caller
from tools.harness.node_process import NodeProcess
from tools.harness.player import Player
from triathlon_ros.camera.bag import CameraBag
from triathlon_ros.camera.capture import Capture
from triathlon_ros.camera.pairing import HISTORY
from triathlon_ros.errors import BadInput, TriathlonError
from triathlon_ros.fewshot.selection import FINDER
from triathlon_ros.frames.frame import SECOND, Frame, stamp_of
from triathlon_ros.ros.standalone import standalone_node
from triathlon_ros.tasks.catalog import SHIPPED, find_task
from triathlon_ros.tasks.task_file import read_task

NAMESPACE = f'/demo_{os.getpid()}'
TILES = 6
ABOUT_A_BAG = [
    Question('scene'),
    Question('object'),
    Question('object', task='imagenet'),
    Question('pose'),
    Question('detect'),
    Question('detect', task=FINDER),
]

Round = tuple[str, Frame, list[Exchange]]  # a title, the frame, and the answers


def main() -> int:
    parser = argparse.ArgumentParser(prog='scripts/demo', description=__doc__)
    parser.add_argument('bag', nargs='?', type=Path, metavar='BAG', help='a ROS 1 or ROS 2 bag')
    parser.add_argument('--out', type=Path, default=Path('demo.png'), help='default: demo.png')
    parser.add_argument('--tree', type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    bag = CameraBag(args.bag) if args.bag else None
    has_story = not bag and importlib.util.find_spec('embreex') is not None
    tasks, rows = {name: read_task(find_task(name)) for name in SHIPPED}, list[Image]()
    with ExitStack() as stack:
        print('starting the node...', file=sys.stderr)
        folder = Path(stack.enter_context(TemporaryDirectory()))
        # A bag's frame is sent once, and must outlast a round of questions on a slow machine.
        parameters: dict[str, Any] = {'max_frame_age': 10, 'frame_timeout': 10}
        parameters |= transports(bag) if bag else {'task_folders': [folder]}
        server = stack.enter_context(NodeProcess(NAMESPACE, **parameters))
        node = stack.enter_context(standalone_node('demo', namespace=NAMESPACE))
        caller = stack.enter_context(Caller(node, f'{NAMESPACE}/triathlon'))
        if has_story:
            tasks[story.TASK] = story.teach(folder)
        server.wait_for()
        if bag:
            rounds = _bag(node, caller, bag)
        else:
            stage = Stage(node, caller, stack.enter_context(Player(node, NAMESPACE)))
            if has_story:
                rows.append(picture.story(story.tell(stage, args.tree), tasks))
            rounds = _real_frames(stage, has_story)
        answered, tiles = has_story, list[Image]()
        for title, frame, exchanges in rounds:
            answered |= any(exchange.reply.modality for exchange in exchanges)
            if len(tiles) < TILES:
                tiles.append(picture.tile(title, frame, exchanges, tasks))
    if bag and bag.loss:
        print(bag.loss, file=sys.stderr)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    picture.sheet(rows, tiles).save(args.out, optimize=True)
    print(f'\nsaved {args.out}')
    return 0 if answered else 1


def _real_frames(stage: Stage, has_story: bool) -> Iterator[Round]:
    """Those of the data sets, if they are here. Where nothing can be rendered, at least one."""
    data = Path(os.environ.get('TRIATHLON_DATA', '../shared/data'))
    shots = labelled_shots(data) if (data / 'nyuv2').is_dir() else []
    for shot in shots if shots or has_story else [motorcycle_shot()]:
        yield shot.title, shot.frame, stage.play(shot)


def _bag(node: Node, caller: Caller, bag: CameraBag) -> Iterator[Round]:
    """A round of questions for each second of the bag, and one at its end."""
    player = BagPlayer(node, NAMESPACE, bag)
    colors: deque[Any] = deque(maxlen=HISTORY)
    latest: dict[str, Any] = {}

    def ask() -> Round:
        exchanges = [Exchange.ask(caller, question) for question in ABOUT_A_BAG]
        used = [stamp_of(exchange.reply) for exchange in exchanges if exchange.reply.modality]
        image = next((image for image in colors if [stamp_of(image)] == used[:1]), colors[-1])
        try:
            frame = Capture(image, color_info=latest.get('color/camera_info')).frame()
        except BadInput:
            frame = Frame(np.zeros((3, 4, 3), np.uint8))
        title = f'stamp {stamp_of(image) / SECOND:.3f}'
        print(title, *exchanges, sep='\n', flush=True)
        return title, frame, exchanges

    with player:
        player.wait_for_listener()
        due = time.monotonic() + 1
        for name, message in player.play():
            latest[name] = message
            if name == 'color/image':
                colors.append(message)
            if colors and time.monotonic() > due:
                yield ask()
                due = time.monotonic() + 1
        player.wait_for_delivery()
        yield ask()


if __name__ == '__main__':
    try:
        sys.exit(main())
    except (TriathlonError, OSError) as error:
        sys.exit(f'demo: {error}')
    except KeyboardInterrupt:
        sys.exit(130)
