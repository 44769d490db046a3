"""Run tasks over a ROS 1 or ROS 2 bag, without ROS, and print JSON Lines."""

from __future__ import annotations

import argparse
import json
import sys
from collections import Counter
from itertools import islice
from pathlib import Path

from triathlon_ros.camera.capture import Needs
from triathlon_ros.cli import options
from triathlon_ros.cli.output import answer_facts
from triathlon_ros.errors import BadInput, TriathlonError
from triathlon_ros.frames.decoding import SECOND
from triathlon_ros.runner import FollowUp
from triathlon_ros.tasks.answer import Answer
from triathlon_ros.tasks.catalog import SHIPPED
from triathlon_ros.toolbox import Toolbox


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('bag', type=Path, metavar='BAG')
    add('--tasks', nargs='+', default=SHIPPED, metavar='TASK', help='default: the shipped ones')
    add('--every', type=options.between(int, 1, 10**6), default=1, metavar='N', help='Nth frames')
    options.add_box(parser)
    options.add_detection(parser)
    options.add_modality(parser)
    options.add_camera(parser)
    options.add_serving(parser)


def run(args: argparse.Namespace) -> int:
    from triathlon_ros.camera.bag import CameraBag
    from triathlon_ros.camera.replay import color_images

    bag = CameraBag(args.bag, args.color_topic, args.depth_topic)
    settings = options.feed_settings(args, bag.topics)
    toolbox = Toolbox(args.tasks, args.device, args.backbone, args.precision)
    names = list(toolbox.tasks)
    box_task = args.box_task and toolbox.load(args.box_task).name
    # Beside tasks that have the modality, one that lacks it answers in its own.
    modalities = {n: args.modality for n, t in toolbox.tasks.items() if args.modality in t.heads}
    if args.modality and not modalities:
        raise BadInput(f'none of the tasks answers from {args.modality}')
    if args.modality == 'hallucinated':
        # But one that would read depth refuses.
        modalities |= {n: args.modality for n, task in toolbox.tasks.items() if task.reads_depth()}
    follow_up = FollowUp(toolbox.runner(box_task), modalities.get(box_task)) if box_task else None
    if follow_up and not any(toolbox.runner(name).kind.detects for name in names):
        raise BadInput('--box-task needs a task that detects among --tasks')
    for name, topic in bag.topics.items():
        print(f'{name}: {topic}', file=sys.stderr)

    statuses: Counter[str] = Counter()
    for color, feed in islice(color_images(bag, settings), 0, None, args.every):
        seconds, nanoseconds = divmod(color.stamp, SECOND)
        stamp = {'sec': seconds, 'nanosec': nanoseconds}
        for name in names:
            runner, modality = toolbox.runner(name), modalities.get(name)
            box = args.box if runner.kind.takes_box else None
            then = follow_up if runner.kind.detects else None
            outcome: Answer | Exception
            try:
                capture = feed.around(color, Needs.of(runner, modality, then))
                outcome = capture.answer(runner, box, modality, args.min_score, then)
            except TriathlonError as error:
                outcome = error
            facts = answer_facts(outcome)
            statuses[facts['status']] += 1
            origin = {'stamp': stamp, 'frame_id': color.message.header.frame_id, 'task': name}
            print(json.dumps(origin | facts), flush=True)
    print(', '.join(f'{count} {status}' for status, count in statuses.items()), file=sys.stderr)
    if bag.loss:
        print(bag.loss, file=sys.stderr)
    return 0 if statuses['OK'] + statuses['UNRECOGNIZED'] else 1
