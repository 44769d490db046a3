"""The Python API of tracking: one task's detections in one camera's frames, with ids."""

from __future__ import annotations

from dataclasses import replace

from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import SECOND, Box, Frame
from triathlon_ros.inference.predictor import Predictor
from triathlon_ros.tasks.answer import Answer
from triathlon_ros.tasks.question import Question
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.tracking.boxes import BoxTracks
from triathlon_ros.tracking.flow import Flow, FlowFrame
from triathlon_ros.tracking.poses import PoseTracks

USUAL_PERIOD = 1 / 30  # seconds, between frames whose stamps don't tell
SAME_INTRINSICS = 0.02  # of the picture's width; some drivers refine them as they run


class Tracker:
    """`Toolbox.detect_objects` for consecutive frames, with the same arguments. For one thread.

    With a pose task, the whole frame is searched now and then. That holds up `update`, unless it
    is done in the `background`, as suits a live camera; its frames must then be left unchanged.
    """

    def __init__(
        self,
        toolbox: Toolbox,
        task: str = '',
        box_task: str = '',
        min_score: float | None = None,
        label: str = '',
        outlines: bool = False,
        masks: bool = False,
        roi: Box | None = None,
        *,
        modality: str | None = None,
        background: bool = False,
    ) -> None:
        self.toolbox, self._background = toolbox, background
        self.question = Question(
            task, roi, min_score, box_task, label, 'detect', modality, outlines, masks=masks
        )
        toolbox.needs(self.question)
        self.reset()

    @classmethod
    def of(cls, toolbox: Toolbox, question: Question, background: bool = False) -> Tracker:
        q = question
        wishes = q.task, q.box_task, q.min_score, q.label, q.outlines, q.masks, q.box
        return cls(toolbox, *wishes, modality=q.modality, background=background)

    def reset(self) -> None:
        """Forget all things. Their ids are not used again."""
        self._last: FlowFrame | None = None
        self._follower: BoxTracks | PoseTracks | None = None
        self._predictors: list[Predictor] = []

    def update(self, frame: Frame) -> Answer:
        """What is seen in this frame. It raises as `detect_objects` does, and can then go on."""
        if not isinstance(frame, Frame):
            raise BadInput('a frame must be Frame(color, depth, intrinsics)')
        toolbox, question, now = self.toolbox.snapshot(), self.question, FlowFrame(frame)
        # Put back only once the tasks are known to be loaded: it would keep old ones in memory.
        last, follower, known = self._last, self._follower, self._predictors
        self.reset()
        toolbox.needs(question)
        predictor = toolbox.predictor(question.task, '' if question.task else 'detect')
        predictors = [predictor]
        if question.box_task:
            predictors.append(toolbox.predictor(question.box_task))
        if not (last and follower and predictors == known and _continues(last, now)):
            question, last = replace(toolbox.spelled(question), task=predictor.task.name), now
            has_poses = predictor.task.gives_poses
            follower = PoseTracks(question, self._background) if has_poses else BoxTracks(question)
        self._last, self._follower, self._predictors = now, follower, predictors
        _ = now.grey  # While the picture is still this one: a driver may reuse its buffer.
        seconds = (frame.stamp - last.frame.stamp) / SECOND or USUAL_PERIOD
        return follower.update(toolbox, Flow(last, now, seconds))

    def remembers(self, id: int) -> bool:
        """Whether that thing is in sight, or may yet be found again under its id."""
        return bool(self._follower and any(track.id == id for track in self._follower.tracks))

    def sees(self, id: int) -> bool:
        """Whether it was in the last frame, even if the answer left it out."""
        tracks = self._follower.tracks if self._follower else []
        return any(track.id == id and track.is_seen for track in tracks)


def _continues(last: FlowFrame, now: FlowFrame) -> bool:
    """Whether this is a later frame of the same camera."""
    before, frame = last.frame, now.frame
    if frame.stamp < before.stamp or (frame.frame_id, frame.size) != (before.frame_id, before.size):
        return False
    if before.intrinsics is None or frame.intrinsics is None:
        return True
    change = abs(now.intrinsics.matrix() - last.intrinsics.matrix()).max()
    return change <= SAME_INTRINSICS * frame.size[0]
