"""Run tasks over a ROS 1 or ROS 2 bag, without ROS, and print JSON Lines."""

from __future__ import annotations

import argparse
import json
import sys
from collections import Counter
from functools import partial
from itertools import islice
from pathlib import Path

from triathlon_ros.camera.capture import choose
from triathlon_ros.cli import options
from triathlon_ros.cli.output import answer_facts
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.stamps import SECOND
from triathlon_ros.tasks.answer import attempt
from triathlon_ros.tasks.catalog import SHIPPED
from triathlon_ros.tasks.kinds import KINDS
from triathlon_ros.tasks.question import Question
from triathlon_ros.toolbox import Toolbox


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('bag', type=Path, metavar='BAG')
    add('--tasks', nargs='+', default=SHIPPED, metavar='TASK', help='default: the shipped ones')
    add('--every', type=options.between(int, 1, 10**6), default=1, metavar='N', help='Nth frames')
    options.add_question(parser)
    options.add_camera(parser)
    options.add_serving(parser)


def run(args: argparse.Namespace) -> int:
    from triathlon_ros.camera.bag import CameraBag
    from triathlon_ros.camera.replay import color_images

    bag = CameraBag(args.bag, args.color_topic, args.depth_topic)
    settings = options.feed_settings(args, bag.topics)
    toolbox = options.load_toolbox(args, args.tasks)
    questions = _questions(args, toolbox)
    needs = [attempt(toolbox.needs, question) for question in questions]
    for name, topic in bag.topics.items():
        print(f'{name}: {topic}', file=sys.stderr)

    statuses: Counter[str] = Counter()
    for color, feed in islice(color_images(bag, settings), 0, None, args.every):
        stamp = dict(zip(('sec', 'nanosec'), divmod(color.stamp, SECOND), strict=True))
        origin = {'stamp': stamp, 'frame_id': color.message.header.frame_id}
        outcomes = choose(needs, partial(feed.around, color)).answers(toolbox, questions)
        for question, facts in zip(questions, map(answer_facts, outcomes), strict=True):
            statuses[facts['status']] += 1
            print(json.dumps(origin | {'task': question.task} | facts), flush=True)
    print(', '.join(f'{count} {status}' for status, count in statuses.items()), file=sys.stderr)
    if bag.loss:
        print(bag.loss, file=sys.stderr)
    return 0 if statuses['OK'] + statuses['UNRECOGNIZED'] else 1


def _questions(args: argparse.Namespace, toolbox: Toolbox) -> list[Question]:
    """One for each task, with those of the options that mean something to it."""
    tasks = toolbox.tasks
    box_task = toolbox.load(args.box_task).name if args.box_task else ''
    if args.modality and not any(args.modality in task.heads for task in toolbox.tasks.values()):
        raise BadInput(f'none of the tasks answers from {args.modality}')
    if args.label and not any(args.label in task.info.labels for task in tasks.values()):
        raise BadInput(f"none of the tasks has the label '{args.label}'")
    questions = []
    for name, task in tasks.items():
        kind = KINDS[task.info.kind]
        box, then = args.box if kind.takes_box else None, box_task if kind.detects else ''
        label = args.label if args.label in task.info.labels else ''
        questions.append(
            Question(name, box, args.min_score, then, label, modality=task.heeded(args.modality))
        )
    if box_task and not any(question.box_task for question in questions):
        raise BadInput('--box-task needs a task that detects among --tasks')
    return questions
