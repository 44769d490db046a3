"""Each topic's answer about a frame, with what must be remembered between rounds."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from triathlon_ros.camera.capture import Capture, Choice
from triathlon_ros.frames.frame import Frame
from triathlon_ros.tasks.answer import Answer, Hypothesis, Outcome, attempt
from triathlon_ros.tasks.question import Question
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.tracking.tracker import Tracker


def is_followed(toolbox: Toolbox, question: Question) -> bool:
    """Whether its answer is one of the instances on the topic `tracked`."""
    task = toolbox.tasks.get(question.task or toolbox.defaults.get(question.kind, ''))
    return bool(question.box is None and task and task.gives_poses)


def goes_alone(toolbox: Toolbox, question: Question) -> bool:
    """What detects or tracks does, so that no call waits for more."""
    return question.kind == 'detect' or is_followed(toolbox, question)


class TopicAnswers:
    def __init__(self) -> None:
        self._trackers: dict[str, Tracker] = {}
        self._latest: dict[str, Outcome] = {}
        self._followed = 0  # an id

    def keep(self, topics: Collection[str]) -> None:
        """What nobody listens to misses frames, and so starts anew."""
        self._trackers = {name: each for name, each in self._trackers.items() if name in topics}

    def outcomes(
        self, toolbox: Toolbox, capture: Capture, questions: dict[str, Question]
    ) -> list[Outcome]:
        """By topic. One that `goes_alone` must come so."""
        topic, question = next(iter(questions.items()))
        if goes_alone(toolbox, question):
            return [self._over_time(topic, toolbox, capture, question)]
        return _asked(toolbox, capture, *questions.values())

    def _over_time(
        self, topic: str, toolbox: Toolbox, capture: Capture, question: Question
    ) -> Outcome:
        if question.kind == 'detect':
            self._latest[topic] = attempt(self._tracked, topic, toolbox, capture, question)
            return self._latest[topic]
        followed = self._instance(toolbox, self._latest['tracked'], question.label)
        is_known = isinstance(followed, Answer) and self._followed
        if is_known or toolbox.predictor(question.task, question.kind).task.is_taught:
            return followed
        # A network also takes the picture for a crop of one thing, and needs no depth for that.
        frame = attempt(capture.frame)
        if not isinstance(frame, Frame):
            return frame
        (crop,) = _asked(toolbox, capture, replace(question, box=frame.whole))
        is_recognized = isinstance(crop, Answer) and crop.recognized
        return crop if is_recognized or not isinstance(followed, Answer) else followed

    def _tracked(
        self, topic: str, toolbox: Toolbox, capture: Capture, question: Question
    ) -> Answer:
        # Put back only if its tasks are still loaded, or it would keep them in memory.
        tracker = self._trackers.pop(topic, None)
        toolbox.needs(question)
        if tracker is None or tracker.question != question:
            wishes = question.task, question.box_task, None, question.label
            tracker = Tracker(toolbox, *wishes, background=True)
        tracker.toolbox, self._trackers[topic] = toolbox, tracker
        return tracker.update(capture.frame())

    def _instance(self, toolbox: Toolbox, tracked: Outcome, label: str) -> Outcome:
        """A pose has no id, so this stays with one instance until that is forgotten."""
        if not isinstance(tracked, Answer):
            return tracked
        seen = {each.id: each.follow_up for each in tracked.detections or ()}
        tracker = self._trackers.get('tracked')
        if not (tracker and tracker.remembers(self._followed)):
            self._followed = next(iter(seen), 0)
        if pose := seen.get(self._followed):
            return pose
        cause = tracked.refusal or f'no {label or "mesh"} was found in the frame'
        cause = 'the object that was followed is out of sight' if self._followed else cause
        guess = Hypothesis(label or toolbox.tasks[tracked.task].info.labels[0], 0.0)
        return replace(tracked, hypotheses=(guess,), refusal=cause, detections=None, support=None)


def _asked(toolbox: Toolbox, capture: Capture, *questions: Question) -> list[Outcome]:
    needs = [attempt(toolbox.needs, question) for question in questions]
    return Choice(capture, needs).answers(toolbox, questions)
