"""Teach meshes, and find their poses in rendered, cluttered scenes, in turns with Open3D."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from numpy.random import default_rng

from tools.speed.report import Figure, milliseconds
from tools.speed.shapes import things
from tools.speed.timing import medians_in_turns
from triathlon_ros.datasets.meshes import read_models
from triathlon_ros.datasets.sample import Dataset
from triathlon_ros.evaluation import scores
from triathlon_ros.evaluation.pose_errors import ADD_LIMIT, Model
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.rendering.scenes import cluttered_scene
from triathlon_ros.tasks.answer import Answer, attempt
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.task import Task
from triathlon_ros.tasks.task_file import write_task
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.training.teach_meshes import taught_task

MESHES, IN_A_SCENE, MIN_VISIBLE = 21, 5, 0.5
LABELLED, PEER = 'a pose with its label', "Open3D's FPFH, RANSAC and ICP"


@dataclass(frozen=True, eq=False)
class Case:
    frame: Frame
    box: Box
    label: str
    truth: RigidTransform


Method = Callable[[Case], RigidTransform | None]


class Contestant:
    """Each call takes the next box, so all contestants get the same ones in a turn."""

    def __init__(self, method: Method, cases: list[Case]) -> None:
        self._method, self._cases = method, cycle(cases)
        self._found: dict[Case, RigidTransform | None] = {}

    def __call__(self) -> None:
        case = next(self._cases)
        self._found[case] = self._method(case)

    def percent_right(self, task: Task) -> float:
        """By ADD-S, which asks for the shape alone: Open3D's method sees no print."""

        def is_right(case: Case, pose: RigidTransform | None) -> bool:
            surface = task.surfaces[case.label]
            limit = ADD_LIMIT * surface.diameter
            return pose is not None and Model(surface.points).add_s(pose, case.truth) < limit

        return scores.percent([is_right(*each) for each in self._found.items()])


def measure(backbone: Path | None, device: str, turns: int) -> list[Figure]:
    toolbox, backbone_id = Toolbox((), device, backbone), load_backbone(backbone).id
    with TemporaryDirectory() as name:
        folder, file = Path(name), Path(name, 'things.safetensors')
        export_things(folder)
        start = time.perf_counter()
        dataset = read_models(folder)
        write_task(taught_task(dataset, backbone_id), file)
        seconds, megabytes = time.perf_counter() - start, file.stat().st_size / 1e6
        task = toolbox.load(file)

    cases = _cases(dataset, turns)
    unlabelled = f'a pose among {MESHES} meshes, without a label'
    methods = {LABELLED: _ours(toolbox, True), unlabelled: _ours(toolbox, False)}
    methods |= _peers(task, cases)
    contestants = {name: Contestant(method, cases) for name, method in methods.items()}
    times = medians_in_turns(contestants, turns, IN_A_SCENE - 1)
    figures = [
        Figure('teaching a mesh', seconds / MESHES, 's', at_most=3),
        Figure('a mesh in the file', megabytes / MESHES, 'MB', at_most=1),
        *milliseconds(times),
        *(Figure(f'{n}: right', each.percent_right(task), '%') for n, each in contestants.items()),
        Figure(
            'time without a label, over with', times[unlabelled] / times[LABELLED], 'x', at_most=2
        ),
    ]
    if PEER in times:
        ratio = times[PEER] / times[LABELLED]
        figures.append(Figure('speed with a label, over Open3D', ratio, 'x', at_least=3))
    return figures


def export_things(folder: Path) -> None:
    for number, shape in enumerate(islice(things(), MESHES)):
        shape.export(folder / f'thing_{number}.ply')


def _cases(dataset: Dataset, turns: int) -> list[Case]:
    rng, cases = default_rng(0), list[Case]()
    labels = {model.mesh: label for label, model in dataset.models.items()}
    meshes = cycle(labels)
    while len(cases) < turns * IN_A_SCENE:
        frame, shown = cluttered_scene([*islice(meshes, IN_A_SCENE)], rng)
        for each in shown:
            if each.visible >= MIN_VISIBLE:
                truth = RigidTransform(each.placement.rotation, each.placement.translation)
                cases.append(Case(frame, each.box, labels[each.placement.mesh], truth))
    return cases


def _ours(toolbox: Toolbox, with_label: bool) -> Method:
    """The whole answer, with its checks. A refusal is a miss."""

    def pose(case: Case) -> RigidTransform | None:
        label = case.label if with_label else ''
        answer = attempt(toolbox.estimate_pose, case.frame, case.box, '', None, label)
        found = answer.pose if isinstance(answer, Answer) and answer.label == case.label else None
        return (
            RigidTransform.of(found.orientation, found.origin) if found and found.origin else None
        )

    return pose


def _peers(task: Task, cases: list[Case]) -> dict[str, Method]:
    try:
        from tools.speed import open3d_peer
    except ImportError as error:
        print(f'Open3D is left out ({error}); pip install open3d', file=sys.stderr)
        return {}
    open3d_peer.quieten()
    peers = {label: open3d_peer.Open3dPeer(each) for label, each in task.surfaces.items()}
    points = {case: peers[case.label].points_in(case.frame, case.box) for case in cases}
    return {PEER: lambda case: peers[case.label].pose(points[case])}
