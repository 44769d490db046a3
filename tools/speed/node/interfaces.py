"""Each feature through each interface, at each size, raw and compressed, on the demo's table."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import cv2

from tools.demo.table import boat_on_the_table, table
from tools.harness.camera import Camera
from tools.speed import subjects
from tools.speed.node import streamed
from tools.speed.node.rounds import Round
from tools.speed.node.served import keep_ros_local, started
from tools.speed.report import Figure, milliseconds
from tools.speed.timing import Contender, medians_in_turns
from triathlon_ros.errors import TriathlonError
from triathlon_ros.fewshot.selection import FINDER
from triathlon_ros.frames.frame import Frame
from triathlon_ros.inference.streams import Size
from triathlon_ros.ros.standalone import standalone_node
from triathlon_ros.tasks.catalog import SHIPPED
from triathlon_ros.tasks.question import Question
from triathlon_ros.toolbox import Toolbox

BOAT = 'tugboat'
CALLS_A_TURN = 2


def measure(backbone: Path | None, device: str, turns: int) -> list[Figure]:
    keep_ros_local()
    tasks, whole = [*SHIPPED, BOAT], table(boat_on_the_table(0.7, 0, 30))
    toolbox = Toolbox(tasks, device, backbone)
    frames = {subjects.size_name(size): _at(size, whole) for size in subjects.SIZES}
    features = {size: _features(toolbox, frame) for size, frame in frames.items()}
    in_python: dict[str, Contender] = {
        f'{name}, {size}, Python': partial(toolbox.answer, frame, questions)
        for size, frame in frames.items()
        for name, questions in features[size].items()
    }
    figures = milliseconds(medians_in_turns(in_python, turns, CALLS_A_TURN))

    settings = {'tasks': tasks, 'device': device, 'backbone': str(backbone or '')}
    for transport in ('raw', 'compressed'):
        is_compressed = transport == 'compressed'
        with standalone_node('speed') as node, started(node, is_compressed, **settings) as ours:
            for size, frame in frames.items():
                camera, contenders, shows = Camera(ours.player, frame, is_compressed), {}, {}
                for name, way in product(features[size], ('services', 'perceive')):
                    asked = Round(ours.caller, camera, features[size][name])
                    key = f'{name}, {size}, {transport}, {way}'
                    contenders[key] = asked.ask if way == 'services' else asked.perceive
                    shows[key] = asked.show
                figures += milliseconds(medians_in_turns(contenders, turns, CALLS_A_TURN, shows))
                heard = streamed.measure(node, ours.name, camera, turns)
                figures += [each.under(f'{size}, {transport}') for each in heard]
    return figures


def _features(toolbox: Toolbox, frame: Frame) -> dict[str, list[Question]]:
    search = Question(BOAT, kind='detect')
    if not (boats := toolbox.detect_objects(frame, BOAT).detections):
        raise TriathlonError(f'the boat was not found at {subjects.size_name(frame.size)}')
    box = boats[0].box.clipped(*frame.size)
    return {
        'scene': [Question(kind='scene')],
        'object': [Question(box=box, kind='object')],
        f'{subjects.MANY_BOXES} objects': subjects.boxes_of(frame, subjects.MANY_BOXES),
        'a fitted pose': [Question(BOAT, box, label=BOAT, kind='pose')],
        'detect': [Question(kind='detect')],
        FINDER: [Question(FINDER, kind='detect')],
        'the search': [search],
    }


def _at(size: Size, frame: Frame) -> Frame:
    """As wide a view, cut to the size's shape."""
    assert frame.depth is not None and frame.intrinsics
    scale = size[0] / frame.size[0]
    top = round((frame.size[1] - size[1] / scale) / 2)
    rows = slice(top, frame.size[1] - top)
    return Frame(
        cv2.resize(frame.color[rows], size),
        cv2.resize(frame.depth[rows], size, interpolation=cv2.INTER_NEAREST_EXACT),
        replace(frame.intrinsics, cy=frame.intrinsics.cy - top).scaled(scale, scale),
    )
