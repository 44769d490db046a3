"""The box of the thing that someone shows: held out in a hand, or else on a surface."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from triathlon_ros.errors import BadFrame
from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.observation import Observation
from triathlon_ros.geometry.held import held_out
from triathlon_ros.streams import Streams
from triathlon_ros.tabletop.predictor import Tabletop
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.middle import FINDER, nearest_the_middle
from triathlon_ros.tasks.question import Question
from triathlon_ros.tasks.task_file import read_task

if TYPE_CHECKING:
    from triathlon_ros.toolbox import Toolbox


class Finder:
    def __init__(self, pool: Streams) -> None:
        self._pool = pool

    @cached_property
    def _shipped(self) -> Tabletop:
        """For a toolbox that doesn't serve it."""
        return Tabletop(read_task(find_task(FINDER)), self._pool)

    def shown_box(self, toolbox: Toolbox, seen: Observation) -> Box:
        predictor = (
            toolbox.predictor(FINDER, 'detect') if FINDER in toolbox.tasks else self._shipped
        )
        frame, question = seen.frame, Question(FINDER)
        try:
            if predictor.needs(question).intrinsics:
                seen.require_intrinsics()
            found = predictor.run(seen, question)
        except BadFrame as error:
            raise BadFrame(f"the thing can't be found: {error}; give a box around it") from None

        held = None if seen.depth_fault(frame.whole) else held_out(frame)
        if held and held.box is None:
            raise BadFrame(
                "what is in the middle can't be told from what holds it; hold it out towards "
                'the camera, put it down, or give a box around it'
            )
        if held:
            # What stands behind it isn't meant. A box on it leaves out more of the hand.
            on_it = [each for each in found.detections or () if held.is_most_of(each.box)]
            found = replace(found, detections=tuple(on_it))
        if thing := nearest_the_middle(found, frame.size):
            return thing.box
        if fault := seen.picture.fault:
            raise BadFrame(f"this view can't be taught: {fault}")
        if held and held.box:
            return held.box
        raise BadFrame(
            'no thing was found near the middle of the picture'
            + f' ({found.refusal})' * bool(found.refusal)
            + '; put it there on a table, hold it out, or give a box around it'
        )
