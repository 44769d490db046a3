"""The cases that time whole answers. To give up is quick, so each time stands beside the result."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import cycle
from statistics import mean, median
from typing import Any

from speed import scenes
from speed.bench import Bench, Figure, InPython, Interface, in_python, milliseconds, ratio
from speed.scenes import TASK
from tools.demo.table import boat_on_the_table, table
from tools.sequences import Shot
from triathlon_ros.cli.speed import Contender, in_turns, timed
from triathlon_ros.datasets.sample import Sample
from triathlon_ros.evaluation.pose_errors import ADD_LIMIT, Model
from triathlon_ros.evaluation.predictions import true_pose
from triathlon_ros.evaluation.scores import percent
from triathlon_ros.frames.frame import Frame
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.tasks.answer import Answer, or_raise
from triathlon_ros.tasks.question import Question
from triathlon_ros.tracking.tracker import Tracker

SCENES, BOXES_A_TURN = 6, 5
RATE, IN_PLAIN_SIGHT = 30, 0.9
FEW_LABELS, MANY_LABELS, VIEWS = 5, 500, 10

Start = Callable[..., AbstractContextManager[Interface]]


def demo_table() -> Frame:
    return table(boat_on_the_table(0.7, 0, 30))


def pose(bench: Bench) -> Iterator[Figure]:
    """A refusal is a miss. A pose is right by ADD-S, since Open3D's method sees no texture."""
    meshes = scenes.generated_meshes(bench.folder)
    file, teaching = timed(partial(scenes.taught, meshes, bench.folder, bench.backbone))
    yield Figure('teaching a mesh', teaching / 1000 / scenes.MESHES, 's', at_most=3)
    yield Figure('a mesh in the file', file.stat().st_size / 1e6 / scenes.MESHES, 'MB', at_most=1)

    ours = InPython(bench.toolbox(file))
    surfaces = ours.toolbox.tasks[TASK].surfaces
    samples = [each for scene in scenes.rendered_scenes(meshes, 2 * bench.turns) for each in scene]
    boxes = [(each.source.load(), each.box_in(each.source.load()), each.label) for each in samples]
    contenders: dict[str, Contender] = {
        'with a label': ours.calls(*((f, [Question(TASK, b, label=n)]) for f, b, n in boxes)),
        'without': ours.calls(*((f, [Question(TASK, b)]) for f, b, _ in boxes)),
    }
    try:
        from speed.open3d_peer import Open3dPeer
    except ImportError as error:
        print(f'Open3D is left out ({error}); pip install open3d', file=sys.stderr)
    else:
        peer = {label: Open3dPeer(each) for label, each in surfaces.items()}
        calls = [partial(peer[n].pose, peer[n].points_in(f, b)) for f, b, n in boxes]
        contenders['Open3D'] = cycle(calls)

    def is_right(sample: Sample, result: Any) -> bool:
        estimate = (
            result if isinstance(result, RigidTransform) else _fitted(result[0], sample.label)
        )
        surface, truth = surfaces[sample.label], true_pose(sample)
        limit = ADD_LIMIT * surface.diameter
        return bool(estimate and truth and Model(surface.points).add_s(estimate, truth) < limit)

    times = {}
    for name, timing in in_turns(contenders, bench.turns, BOXES_A_TURN - 1).items():
        times[name] = median(timing.milliseconds)
        yield Figure(name, times[name], 'ms')
        yield Figure(f'{name}: right', percent([*map(is_right, samples, timing.results)]), '%')
    yield ratio(times, 'without', 'with a label', at_most=2)
    if 'Open3D' in times:
        yield ratio(times, 'Open3D', 'with a label', at_least=3)


def _fitted(outcome: object, label: str) -> RigidTransform | None:
    found = outcome.pose if isinstance(outcome, Answer) and outcome.label == label else None
    return RigidTransform.of(found.orientation, found.origin) if found and found.origin else None


def tabletop(bench: Bench, start: Start = in_python) -> Iterator[Figure]:
    _, shown = scenes.meshes_and_scenes(bench.data, bench.folder, SCENES)
    with start(bench, 'tabletop') as interface:
        time, found = _find(
            bench, interface, shown, [Question('tabletop', masks=True)] * len(shown)
        )
    yield Figure('a frame', time, 'ms', at_most=45)
    yield Figure('objects found in it', mean(map(len, found)))


def search(bench: Bench, start: Start = in_python) -> Iterator[Figure]:
    meshes, shown = scenes.meshes_and_scenes(bench.data, bench.folder, SCENES)
    with start(bench, 'tabletop', scenes.taught(meshes, bench.folder, bench.backbone)) as interface:
        for name, limit, sought in (('one label', 300, 1), ('all meshes', 1000, None)):
            asked = [
                Question(TASK, label=s[0].label if sought else '', kind='detect') for s in shown
            ]
            time, found = _find(bench, interface, shown, asked)
            pairs = zip(shown, found, strict=True)
            share = percent([s.label in labels for scene, labels in pairs for s in scene[:sought]])
            yield Figure(name, time, 'ms', at_most=limit)
            yield Figure(f'{name}: reported, of those in view', share, '%')


def _find(
    bench: Bench, interface: Interface, shown: list[list[Sample]], questions: list[Question]
) -> tuple[float, list[list[str]]]:
    """The median milliseconds, and the labels found in each scene."""
    requests = [(s[0].source.load(), [q]) for s, q in zip(shown, questions, strict=True)]
    (timing,) = in_turns({'': interface.calls(*requests)}, bench.turns, len(shown)).values()
    answers = [or_raise(interface.outcome(each)) for each in timing.results[: len(shown)]]
    return median(timing.milliseconds), [[d.label for d in a.detections or ()] for a in answers]


def tracking(bench: Bench) -> Iterator[Figure]:
    """Medians, which leave the few searches out."""
    file, shots = scenes.staged(bench.folder, bench.backbone, RATE)
    toolbox = bench.toolbox(file, 'tabletop')

    def played(update: Callable[[Frame], Answer]) -> list[tuple[Answer, float]]:
        return [timed(partial(update, shot.frame)) for shot in shots]

    four, one = (played(Tracker(toolbox, TASK, label=label).update) for label in ('', 'boat'))
    for name, run in (('among four', four), ('alone', one)):
        time = median(ms / max(len(answer.detections or ()), 1) for answer, ms in run)
        yield Figure(f'a tracked pose, {name}', time, 'ms', at_most=10)
    with_ids = played(Tracker(toolbox, 'tabletop').update)
    plain = played(partial(toolbox.detect_objects, task='tabletop'))
    added = median(ms for _, ms in with_ids) - median(ms for _, ms in plain)
    yield Figure("a frame's ids, beyond tabletop", added, 'ms')
    for name, run in (('poses', four), ('tabletop', with_ids)):
        yield from (each.under(name) for each in _constancy(shots, [answer for answer, _ in run]))


def _constancy(shots: Sequence[Shot], answers: Sequence[Answer]) -> Iterator[Figure]:
    ids = scenes.ids_of(shots, answers)
    given = [set(row) - {0} for row in ids]
    faults = sum(len(own) != 1 or given.count(own) > 1 for own in given)
    reported = [
        bool(id)
        for index, row in enumerate(ids)
        for id, shot in zip(row, shots, strict=True)
        if shot.shown[index].visible > IN_PLAIN_SIGHT
    ]
    yield Figure('objects lost or swapped', faults, at_most=0)
    yield Figure('reported while in plain sight', percent(reported), '%')


def teaching(bench: Bench) -> Iterator[Figure]:
    """The many labels are copies of those that the demo's table gives."""
    frame, root = demo_table(), bench.folder
    first = bench.toolbox('tabletop', teach_folder=root / 'first')
    boxes = [each.box for each in first.detect_objects(frame, 'tabletop').detections or ()]
    for number, box in [*enumerate(boxes)] * VIEWS:
        first.teach(frame, TASK, str(number), box)
    times, asks, lessons = {}, {}, {}
    for count in (FEW_LABELS, MANY_LABELS):
        for number in range(count):
            label = root / f'first/{TASK}/{number % len(boxes)}'
            shutil.copytree(label, root / f'{count}/{TASK}/{number}', copy_function=os.link)
        start = partial(bench.toolbox, teach_folder=root / str(count))
        toolbox, times[f'a start, {count} labels'] = timed(start)
        asks[f'an answer, {count} labels'] = partial(toolbox.ask, TASK, frame, boxes[0])
        lessons[f'a view, {count} labels'] = partial(toolbox.teach, frame, TASK, 'new', boxes[0])
    times |= bench.medians(asks, calls=3)
    times |= replace(bench, turns=1).medians(lessons, calls=3)  # Each adds to the task.
    yield from milliseconds(times)
    yield ratio(times, *reversed(asks), at_most=1.5)
