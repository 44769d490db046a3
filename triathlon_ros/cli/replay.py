"""Run tasks over a ROS 1 or ROS 2 bag, without ROS, and print or check their answers."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from triathlon_ros.camera.capture import Choice, choose
from triathlon_ros.camera.pairing import Arrival
from triathlon_ros.cli import options
from triathlon_ros.cli.output import answer_facts
from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.evaluation.expectations import (
    Expectations,
    Tolerance,
    place,
    read_expectations,
    write_expectations,
)
from triathlon_ros.evaluation.replay import SCORE_TOLERANCE, Check, Judge, Recorder, faint_noise
from triathlon_ros.frames.frame import SECOND, Box, Frame
from triathlon_ros.names import known_spelling
from triathlon_ros.tasks.answer import Outcome, attempt
from triathlon_ros.tasks.catalog import NAMED, SHIPPED
from triathlon_ros.tasks.question import Needs, Question
from triathlon_ros.tasks.regions import Workspace
from triathlon_ros.tasks.task import BOXED_KINDS
from triathlon_ros.tasks.task_file import SUFFIX
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.tracking.tracker import Tracker


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('bag', type=Path, metavar='BAG')
    _add_saved_options(parser)
    # None tells that an option wasn't given, so that the one in --expect's file holds.
    parser.set_defaults(**dict.fromkeys(vars(_SavedOptions().parse_args([]))))
    add('--expect', type=Path, metavar='FILE', help='ask as FILE does; exit 1 if answers differ')
    add('--write', type=Path, metavar='FILE', help="save this run's answers, for --expect")
    add('--force', action='store_true', help="replace --write's FILE if it exists")


def run(args: argparse.Namespace) -> int:
    if args.write:
        options.check_replaceable(args.write, args.force)
    expected = read_expectations(args.expect) if args.expect else None
    try:
        kept = _SavedOptions().read(
            expected.options if expected else '', (args.expect or Path()).parent
        )
    except ValueError as error:
        raise BadData(f'{place(args.expect, "options")}: {error}') from None
    given = {name: value for name, value in vars(args).items() if value is not None}
    args = argparse.Namespace(**vars(args) | vars(kept) | given)
    replay = _Replay(args)
    options.print_topics(replay.bag.topics)
    if args.write:
        return _write(args, replay, expected)
    return _check(args, replay, expected) if expected else _print(replay)


def _print(replay: _Replay) -> int:
    statuses: Counter[str] = Counter()
    for number, color, task, outcome in replay.answers():
        stamp = dict(zip(('sec', 'nanosec'), divmod(color.stamp, SECOND), strict=True))
        origin = {'frame': number, 'stamp': stamp, 'frame_id': color.message.header.frame_id}
        facts = answer_facts(outcome)
        statuses[facts['status']] += 1
        print(json.dumps(origin | {'task': task} | facts), flush=True)
    print(', '.join(f'{count} {status}' for status, count in statuses.items()), file=sys.stderr)
    if replay.bag.loss:
        print(replay.bag.loss, file=sys.stderr)
    return 0 if statuses['OK'] + statuses['UNRECOGNIZED'] else 1


def _check(args: argparse.Namespace, replay: _Replay, expected: Expectations) -> int:
    judge = Judge(replay.toolbox.tasks, expected.tolerance, args.min_score)
    check = Check(args.expect, expected, judge, replay.questions)
    for number, _, task, outcome in replay.answers():
        check.add(number, task, outcome)
    failures = [*check.failures(replay.frames), *filter(None, [replay.bag.loss])]
    print('\n'.join(failures) or f'{check.compared.total()} answers are as expected')
    return 1 if failures else 0


def _write(args: argparse.Namespace, replay: _Replay, former: Expectations | None) -> int:
    tolerance = former.tolerance if former else Tolerance(score=SCORE_TOLERANCE)
    recorder = Recorder(Judge(replay.toolbox.tasks, tolerance, args.min_score))
    args.write.parent.mkdir(parents=True, exist_ok=True)
    # An answer that changes with the arithmetic, or with faint noise, would fail on another CPU.
    exact = _Replay(argparse.Namespace(**vars(args) | {'precision': 'fp32'}))
    reruns = [each.answers(faint_noise(seed)) for seed, each in enumerate([exact, exact, replay])]
    for (number, _, task, outcome), *again in zip(replay.answers(), *reruns, strict=True):
        if replay.bag.loss:
            break
        recorder.add(number, task, outcome, [each[-1] for each in again])
    if replay.bag.loss:
        raise BadData(f'{replay.bag.loss}. A test needs a whole bag; copy or record it again')
    asked, entries = _SavedOptions().text(args, args.write.parent), list(recorder.entries())
    expected = Expectations(
        options=asked, bag_frames=replay.frames, tolerance=tolerance, expect=entries
    )
    write_expectations(expected, args.write)
    asked_frames = range(0, replay.frames, args.every)
    covered = sum(entry.covers(frame) for entry in entries for frame in asked_frames)
    answers = len(asked_frames) * len(replay.questions)
    print(
        f'wrote {args.write}, which covers {covered} of {answers} answers; check that it is right'
    )
    return 0


class _Replay:
    """A bag, and the questions that are put to each of its frames."""

    def __init__(self, args: argparse.Namespace) -> None:
        from triathlon_ros.camera.bag import CameraBag

        self.bag = CameraBag(args.bag, args.color_topic, args.depth_topic, args.ignore_topic)
        self._confined = partial(options.confined, args)
        self._settings, self._every = options.feed_settings(args, self.bag.topics), args.every
        self.toolbox = options.load_toolbox(args, args.tasks)
        self.questions = _questions(args, self.toolbox)
        self.frames = 0  # so far, skipped ones included

    def answers(
        self, disturb: Callable[[Frame], Frame] = lambda frame: frame
    ) -> Iterator[tuple[int, Arrival, str, Outcome]]:
        """A frame's number and image, a task's name, and its answer."""
        from triathlon_ros.camera.bag import color_images

        toolbox, questions = self.toolbox, self.questions
        needs = [attempt(toolbox.needs, question) for question in questions]
        trackers = {
            index: Tracker.of(toolbox, q)
            for index, q in enumerate(questions)
            if q.kind == 'detect' and isinstance(needs[index], Needs)
        }
        for number, (color, feed) in enumerate(color_images(self.bag, self._settings)):
            self.frames = number + 1
            if number % self._every == 0:
                choice = choose(needs, partial(feed.around, color))
                outcomes = _outcomes(choice, toolbox, questions, trackers, disturb)
                for question, outcome in zip(questions, outcomes, strict=True):
                    yield number, color, question.task, self._confined(outcome, question)


def _outcomes(
    choice: Choice,
    toolbox: Toolbox,
    questions: list[Question],
    trackers: dict[int, Tracker],
    disturb: Callable[[Frame], Frame],
) -> Iterator[Outcome]:
    for index, (question, needs) in enumerate(zip(questions, choice.needs, strict=True)):
        if index in trackers and choice.capture and isinstance(needs, Needs):
            frame = attempt(choice.capture.frame)
            yield (
                attempt(trackers[index].update, disturb(frame))
                if isinstance(frame, Frame)
                else frame
            )
        else:
            yield from Choice(choice.capture, [needs]).answers(toolbox, [question])


def _questions(args: argparse.Namespace, toolbox: Toolbox) -> list[Question]:
    """One for each task, with those of the options that mean something to it."""
    tasks = toolbox.tasks
    box_task = toolbox.load(args.box_task).name if args.box_task else ''
    if args.modality and not any(
        args.modality in task.info.calibration for task in toolbox.tasks.values()
    ):
        raise BadInput(f'none of the tasks answers from {args.modality}')
    labels = {name: known_spelling(args.label, task.info.labels) for name, task in tasks.items()}
    labels = {name: label for name, label in labels.items() if label in tasks[name].info.labels}
    if args.label and not labels:
        raise BadInput(f"none of the tasks has the label '{args.label}'")
    questions = []
    for name, task in tasks.items():
        kind, detects = task.info.kind, task.info.kind == 'detect'
        box, then = args.box if kind in BOXED_KINDS else None, box_task if detects else ''
        label = labels.get(name, '')
        question = Question(
            name, box, args.min_score, then, label, modality=task.heeded(args.modality)
        )
        if detects or (args.find and task.surfaces):
            question = replace(
                question, box=args.roi, kind='detect', outlines=args.outlines, masks=args.masks
            )
        questions.append(question)
    if args.find and not any(task.gives_poses for task in tasks.values()):
        raise BadInput('--find needs a pose task with meshes among --tasks')
    if (args.roi or args.masks) and not any(q.kind == 'detect' for q in questions):
        raise BadInput('--roi and --masks need a task that detects among --tasks, or --find')
    if box_task and not any(question.box_task for question in questions):
        raise BadInput('--box-task needs a task that detects among --tasks')
    return questions


def _add_saved_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('--tasks', nargs='+', default=SHIPPED, metavar='TASK', help='default: the shipped ones')
    add('--every', type=options.between(int, 1, 10**6), default=1, metavar='N', help='Nth frames')
    options.add_question(parser)
    add('--find', action='store_true', help="find and track pose tasks' meshes, without a box")
    options.add_camera(parser)
    add('--ignore-topic', metavar='TOPIC', help='default: one that ends in ignore/image, if any')
    options.add_serving(parser)


class _SavedOptions(argparse.ArgumentParser):
    """The options as a file of expected answers keeps them, with paths from its own folder."""

    def __init__(self) -> None:
        super().__init__(add_help=False)
        _add_saved_options(self)

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)

    def read(self, text: str, folder: Path) -> argparse.Namespace:
        args = self.parse_args(shlex.split(text))
        return _with_paths(args, lambda path: str(folder / Path(path).expanduser()))

    def text(self, args: argparse.Namespace, folder: Path) -> str:
        def relative(path: str) -> str:
            near = os.path.relpath(Path(path).expanduser().resolve(), folder.resolve())
            return near if '/' in near or near.endswith(SUFFIX) else f'./{near}'

        args, words = _with_paths(args, relative), []
        for action in self._actions:
            flag, value = action.option_strings[0], getattr(args, action.dest)
            if action.dest == 'tasks':
                words += [flag, *value]
            elif value != action.default and action.dest not in ('device', 'backbone'):
                value = astuple(value) if isinstance(value, Box) else value
                value = (*value.low, *value.high) if isinstance(value, Workspace) else value
                value = ','.join(map(str, value)) if isinstance(value, tuple | list) else value
                words.append(flag if action.nargs == 0 else f'{flag}={value}')
        return shlex.join(words)


def _with_paths(args: argparse.Namespace, moved: Callable[[str], str]) -> argparse.Namespace:
    box_task, *tasks = (
        moved(each) if each and each not in NAMED else each for each in (args.box_task, *args.tasks)
    )
    return argparse.Namespace(**vars(args) | {'tasks': tasks, 'box_task': box_task})
