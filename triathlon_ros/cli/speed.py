"""Time tasks on this machine: each alone, and all in one call."""

from __future__ import annotations

import argparse
import json
import math
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np

from triathlon_ros.cli import options
from triathlon_ros.cli.predict import PictureFile, add_depth_and_intrinsics
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.transforms import about_axis
from triathlon_ros.tasks.answer import Answer, Outcome, status_of
from triathlon_ros.tasks.catalog import SHIPPED
from triathlon_ros.tasks.question import MAX_QUESTIONS, Question
from triathlon_ros.tasks.task import Task
from triathlon_ros.toolbox import Toolbox

T = TypeVar('T')
Call = Callable[[], Any]
Contender = Call | Iterator[Call]  # An iterator can prepare each call, which is not timed.
PointCloud = tuple[np.ndarray, np.ndarray, np.ndarray]  # points, their normals and their colours

# Threads spin for a while after their work, and would slow the next contender.
SETTLE_SECONDS = 0.05
CALLS_A_TURN = 3
TOGETHER = 'all in one call'

WIDTH, HEIGHT, CAMERA = 640, 480, Intrinsics(600, 600, 319.5, 239.5)
# From the table's axes, z up, to those of a camera that looks down at 45 degrees.
TABLE_TO_CAMERA = about_axis((1, 0, 0), math.radians(135))
BALLS, BALL_DIAMETER = 3, 0.08


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('tasks', nargs='*', metavar='TASK', help='files, folders or names (default: the shipped)')
    add('--image', type=Path, help='to ask about (default: a generated frame)')
    add_depth_and_intrinsics(parser)
    options.add_box(parser)
    add_turns(parser)
    options.add_json(parser)
    options.add_serving(parser)
    add('--only', '--data', dest='moved', nargs='*', help=argparse.SUPPRESS)


def add_turns(parser: argparse.ArgumentParser) -> None:
    turns = options.between(int, 1, 1000)
    parser.add_argument('--turns', type=turns, default=10, help='default: 10')


def run(args: argparse.Namespace) -> None:
    if args.moved is not None:
        raise BadInput(
            '--only and --data are options of scripts/speed, in the repository; '
            'this command times tasks, as in: triathlon speed tabletop'
        )
    if not args.image and (args.depth or args.intrinsics or args.box or args.camera_rotation):
        raise BadInput('--depth, --intrinsics, --box and --camera-rotation need --image FILE')
    toolbox = options.load_toolbox(args, args.tasks or SHIPPED)
    if not (tasks := list(toolbox.tasks.values())):
        raise BadInput(f'there is no task file in {", ".join(args.tasks)}')
    frame, questions, source = _given(args, tasks) if args.image else _generated(tasks)
    facts = {
        'machine': machine(),
        'engine': toolbox.engine.description,
        'frame': '{}x{}, {}'.format(*frame.size, source),
        'turns': args.turns,
    }
    if not args.json:
        print(*(f'{name}: {value}' for name, value in facts.items()), sep='\n', flush=True)
    timings = _timings(toolbox, frame, questions, args.turns)
    print(json.dumps(facts | {'timings': timings}) if args.json else _table(timings))


def machine() -> str:
    names = re.findall(r'model name\s*: (.*)', Path('/proc/cpuinfo').read_text())
    return f'{names[0] if names else platform.machine()}, {len(os.sched_getaffinity(0))} cores'


def timed(call: Callable[[], T]) -> tuple[T, float]:
    """Its result, and its milliseconds."""
    start = time.perf_counter()
    return call(), 1000 * (time.perf_counter() - start)


@dataclass(frozen=True)
class Timing:
    milliseconds: list[float] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)  # of the untimed calls too


def in_turns(contenders: Mapping[str, Contender], turns: int, calls: int) -> dict[str, Timing]:
    """In turns, a change in the machine's speed falls on all alike."""
    timings = {name: Timing() for name in contenders}
    for _ in range(turns):
        for name, each in contenders.items():
            time.sleep(SETTLE_SECONDS)
            for index in range(calls + 1):
                result, milliseconds = timed(next(each) if isinstance(each, Iterator) else each)
                timings[name].results.append(result)
                if index:  # The first call only warms the caches.
                    timings[name].milliseconds.append(milliseconds)
    return timings


def _timings(
    toolbox: Toolbox, frame: Frame, questions: Mapping[str, Question], turns: int
) -> list[dict[str, Any]]:
    """A question that fails is not timed: an error is quick, and its time would mislead."""

    def ask(asked: Sequence[Question]) -> None:
        fresh = replace(frame)  # Another object, of which nothing can have been kept.
        for start in range(0, len(asked), MAX_QUESTIONS):
            toolbox.answer(fresh, asked[start : start + MAX_QUESTIONS])

    outcomes = {name: toolbox.answer(frame, [each])[0] for name, each in questions.items()}
    answered = {name: q for name, q in questions.items() if isinstance(outcomes[name], Answer)}
    if not answered:
        raise BadInput(f'nothing could be timed: {next(iter(outcomes.values()))}')
    contenders = {name: partial(ask, [each]) for name, each in answered.items()}
    results = {name: _result(each) for name, each in outcomes.items()}
    if len(answered) > 1:
        contenders[TOGETHER] = partial(ask, [*answered.values()])
        results[TOGETHER] = f'the {len(answered)} questions that are timed above'
    times = {n: each.milliseconds for n, each in in_turns(contenders, turns, CALLS_A_TURN).items()}
    return [
        {
            'name': name,
            'median_ms': round(statistics.median(times[name]), 3) if name in times else None,
            'slowest_ms': round(max(times[name]), 3) if name in times else None,
            'result': result,
        }
        for name, result in results.items()
    ]


def _result(outcome: Outcome) -> str:
    """What the time was spent on."""
    status, message = status_of(outcome)
    if not isinstance(outcome, Answer):
        return f'not timed: {message}'
    parts = [f'{status} from {outcome.modality}']
    if outcome.detections is not None:
        parts.append(f'{len(outcome.detections)} found')
    if outcome.label:
        parts.append(outcome.label)
    if outcome.pose:
        parts.append('a mesh was fitted' if outcome.pose.origin else 'no mesh was fitted')
    return ', '.join(parts) + (f': {message}' if message else '')


def _table(timings: Sequence[dict[str, Any]]) -> str:
    width = max(len(row['name']) for row in timings)
    lines = ['', f'{"":<{width}}  median ms  slowest ms  result']
    for row in timings:
        median, slowest = (f'{row[k]:.1f}' if row[k] else '-' for k in ('median_ms', 'slowest_ms'))
        lines.append(f'{row["name"]:<{width}}  {median:>9}  {slowest:>10}  {row["result"]}')
    return '\n'.join(lines)


def _questions(task: Task, box: Box | None, label: str = '') -> dict[str, Question]:
    if task.info.kind in ('scene', 'detect'):
        return {f'{task.name}: whole frame': Question(task.name)}
    where = 'one box' if box else 'whole frame'
    questions = {f'{task.name}: {where}': Question(task.name, box, label=label)}
    if task.gives_poses:
        questions[f'{task.name}: mesh search'] = Question(task.name, kind='detect')
    return questions


def _given(args: argparse.Namespace, tasks: list[Task]) -> tuple[Frame, dict[str, Question], str]:
    picture = PictureFile(args.image)
    intrinsics = Intrinsics(*args.intrinsics) if args.intrinsics else None
    frame = picture.files(args.depth, intrinsics, args.depth_unit).load(bool(args.depth))
    box = args.box and frame.checked_box(picture.in_frame_pixels(args.box))
    questions = {name: q for task in tasks for name, q in _questions(task, box).items()}
    return frame, questions, f'{args.image} {"with" if args.depth else "without"} depth'


def _generated(tasks: list[Task]) -> tuple[Frame, dict[str, Question], str]:
    """Each task's first mesh is in view, so that there is a pose to fit and a mesh to find."""
    labels = {task: next(iter(task.surfaces)) for task in tasks if task.gives_poses}
    meshes = [task.surfaces[label] for task, label in labels.items()]
    diameter = max((mesh.diameter for mesh in meshes), default=BALL_DIAMETER)
    rng = np.random.default_rng(0)
    clouds = [(mesh.points, mesh.normals, mesh.colors) for mesh in meshes]
    clouds += [_ball(min(diameter, BALL_DIAMETER), rng) for _ in range(BALLS)]
    frame, boxes = _on_a_table(clouds, 1.4 * diameter, rng)
    box_of = dict(zip(labels, boxes, strict=False))
    questions: dict[str, Question] = {}
    for task in tasks:
        questions |= _questions(task, box_of.get(task, boxes[-1]), labels.get(task, ''))
    things = ', '.join([f'{BALLS} balls', *labels.values()])
    source = f'generated RGB-D of a table with {things}; real clutter takes longer (see --image)'
    return frame, questions, source


def _ball(diameter: float, rng: np.random.Generator) -> PointCloud:
    normals = rng.standard_normal((4000, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    stripes = (3 * normals[:, 0] % 2).astype(int)
    return normals * diameter / 2, normals, rng.integers(20, 236, (2, 3))[stripes]


def _on_a_table(
    clouds: Sequence[PointCloud], pitch: float, rng: np.random.Generator
) -> tuple[Frame, list[Box]]:
    """The clouds stand in a grid, `pitch` metres apart. Gives the box of each too."""
    side = math.ceil(math.sqrt(len(clouds)))
    middle, up = np.array([0, 0, 1.7 * side * pitch]), TABLE_TO_CAMERA[:, 2]
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    rays = np.dstack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(CAMERA.matrix()).T
    depth = (middle @ up) / (rays @ up)
    tiles = rng.integers(0, 50, (12, 16, 1)) + np.array([130, 110, 90])
    color = cv2.resize(tiles.astype(np.uint8), (WIDTH, HEIGHT), interpolation=cv2.INTER_NEAREST)
    boxes = []
    for index, (points, normals, colors) in enumerate(clouds):
        y, x = pitch * (np.array(divmod(index, side)) - (side - 1) / 2)
        # Rotated by a part of a right angle, a block shows three of its sides.
        rotation = TABLE_TO_CAMERA @ about_axis((0, 0, 1), 0.6)
        foot = (*points[:, :2].mean(axis=0), points[:, 2].min())
        placed = (points - foot) @ rotation.T + TABLE_TO_CAMERA @ (x, y, 0) + middle
        paint = colors if colors.size else np.full(points.shape, 200)
        boxes.append(_draw((placed, normals @ rotation.T, paint), rays, color, depth))
    depth *= rng.normal(1, 0.0005, depth.shape)
    return Frame(color, depth, CAMERA), boxes


def _draw(cloud: PointCloud, rays: np.ndarray, color: np.ndarray, depth: np.ndarray) -> Box:
    """Each point as a disc. A task file keeps no triangles, and a robot has no ray tracer."""
    points, normals, colors = cloud
    radius = 1.2 * np.linalg.norm(np.ptp(points, axis=0)) / math.sqrt(len(points))
    reach = math.ceil(CAMERA.fx * radius / points[:, 2].min())
    pixels = (points @ CAMERA.matrix().T / points[:, 2:]).round().astype(int)
    for point, normal, paint, (x, y, _) in zip(points, normals, colors, pixels, strict=True):
        if (facing := point @ normal) >= 0:
            continue
        window = np.s_[max(y - reach, 0) : y + reach + 1, max(x - reach, 0) : x + reach + 1]
        hits = facing / (rays[window] @ normal).clip(max=-1e-6)
        on_disc = np.linalg.norm(rays[window] * hits[..., None] - point, axis=2) < radius
        seen = on_disc & (hits < depth[window])
        depth[window][seen] = hits[seen]
        color[window][seen] = paint * (0.6 - 0.4 * normal[2])
    return Box(*cv2.boundingRect(pixels[:, :2].astype(np.int32))).clipped(WIDTH, HEIGHT)
