"""A round asks for scene, object and pose about a frame that is new to the node."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from tools.harness.caller import Caller
from tools.harness.camera import Camera
from tools.harness.player import Player
from tools.speed import subjects, torch_peers
from tools.speed.report import Figure
from tools.speed.timing import Contender, times_in_turns
from triathlon_ros.errors import TriathlonError
from triathlon_ros.frames.frame import stamp_of
from triathlon_ros.ros.conversions import question_message, time_from
from triathlon_ros.srv import Perceive
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.question import Question
from triathlon_ros.toolbox import Toolbox

CALLS_A_TURN = 12
# Time for the node to take a frame in; a camera's frame has long arrived when a planner asks.
SECONDS_A_MEGAPIXEL = 0.03


class Round:
    def __init__(self, caller: Caller, camera: Camera, questions: Sequence[Question] = ()) -> None:
        self._caller, self._camera, self._stamp = caller, camera, 0
        self._questions = [*map(question_message, questions or subjects.round_of(camera.frame))]

    def show(self) -> None:
        self._stamp = self._camera.shoot()
        time.sleep(SECONDS_A_MEGAPIXEL * self._camera.frame.color[..., 0].size / 1e6)

    def ask(self) -> None:
        """A call for each question."""
        for question in self._questions:
            self._check(self._caller.put(question, not_before=time_from(self._stamp)))

    def perceive(self) -> None:
        now = time_from(self._stamp)
        reply = self._caller.call(Perceive, 'perceive', questions=self._questions, not_before=now)
        for answer in reply.answers or [reply]:
            self._check(answer)

    def _check(self, reply: Any) -> None:
        if stamp_of(reply) != self._stamp or reply.modality in ('', 'hallucinated'):
            raise TriathlonError(f'the node did not use the frame: {reply.status.message}')


def measure(
    caller: Caller, player: Player, toolbox: Toolbox, backbone: Backbone, device: str, turns: int
) -> list[Figure]:
    cameras = {
        subjects.size_name(size): Camera(player, subjects.camera_frame(size))
        for size in subjects.SIZES
    }
    first, *_, last = cameras
    camera, rounds = cameras[first], {name: Round(caller, each) for name, each in cameras.items()}
    rounds['calls'] = rounds[first]
    for name, count in (('box', 1), ('boxes', subjects.MANY_BOXES)):
        rounds[name] = Round(caller, camera, subjects.boxes_of(camera.frame, count))
    contenders: dict[str, Contender] = {name: each.perceive for name, each in rounds.items()}
    contenders |= {
        'calls': rounds[first].ask,
        'passes': subjects.passes_of(toolbox, subjects.round_of(camera.frame), camera.frame),
        'peer': torch_peers.dedicated(backbone, subjects.picture(224), device),
    }
    untimed: dict[str, Contender] = {name: each.show for name, each in rounds.items()}
    # The same pause as before a round, since a core that has slept starts slower.
    untimed['passes'] = lambda: time.sleep(0.01)
    times = times_in_turns(contenders, turns, CALLS_A_TURN, untimed)

    medians = {name: statistics.median(each) for name, each in times.items()}
    smallest, six, many = medians[first], 6 * medians['peer'], f'{subjects.MANY_BOXES} boxes'
    return [
        *(
            Figure(f'a round at {name}, p{rank}', float(np.percentile(times[name], rank)), 'ms')
            for name in cameras
            for rank in (50, 99)
        ),
        Figure(f'a round at {first} in three calls', medians['calls'], 'ms'),
        Figure("a round's passes alone", medians['passes'], 'ms'),
        Figure('six 224 px passes in PyTorch', six, 'ms'),
        Figure('speed of a round, over those', six / smallest, 'x', at_least=7),
        Figure('overhead in a round', 100 * (1 - medians['passes'] / smallest), '%', at_most=20),
        Figure('the largest round, over the smallest', medians[last] / smallest, 'x', at_most=1.3),
        Figure('one box', medians['box'], 'ms'),
        Figure(many, medians['boxes'], 'ms'),
        Figure(f'{many}, over one', medians['boxes'] / medians['box'], 'x', at_most=15),
    ]
