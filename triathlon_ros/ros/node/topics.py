"""Answers as topics, worked out only while someone subscribes."""

from __future__ import annotations

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial

from geometry_msgs.msg import PoseStamped
from rclpy.node import Node
from rclpy.timer import Timer
from sensor_msgs.msg import Image, RegionOfInterest
from std_msgs.msg import Header
from visualization_msgs.msg import MarkerArray

from triathlon_ros.camera.capture import Capture, Choice
from triathlon_ros.errors import NoTransform, TriathlonError
from triathlon_ros.frames.frame import SECOND, Box, Frame
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.msg import Detections, Result
from triathlon_ros.names import known_spelling
from triathlon_ros.ros.conversions import answer_message, box_from, recast
from triathlon_ros.ros.messages import has_pose, pose_message
from triathlon_ros.ros.node import displays
from triathlon_ros.ros.node.camera_input import CameraInput
from triathlon_ros.ros.node.parameters import Parameters
from triathlon_ros.ros.node.robot_frames import RobotFrames
from triathlon_ros.ros.node.runtime import Runtime
from triathlon_ros.ros.node.waiting import steady_timer
from triathlon_ros.tasks.answer import Answer, Hypothesis, Outcome, attempt
from triathlon_ros.tasks.question import Depth, Needs, Question
from triathlon_ros.tasks.task import BOXED_KINDS, KINDS
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.tracking.tracker import Tracker

QUEUE = 1
LANE = 'topics'
TOPICS = {
    **{kind: Detections if kind == 'detect' else Result for kind in KINDS},
    'tracked': Detections,
    'pose_stamped': PoseStamped,
    'markers': MarkerArray,
    'debug_image': Image,
}
# The kinds that the other topics show.
SHOWN = {'tf': ['pose'], 'pose_stamped': ['pose'], 'markers': [*KINDS], 'debug_image': [*KINDS]}


class Streaming:
    def __init__(self, node: Node, runtime: Runtime) -> None:
        self._node, self._runtime = node, runtime
        self._publishers = {n: node.create_publisher(t, f'~/{n}', QUEUE) for n, t in TOPICS.items()}
        node.create_subscription(RegionOfInterest, '~/roi', self._take_box, QUEUE)
        self._box: Box | None = None
        self._timer: Timer | None = None
        self._last_arrival = 0  # of the newest image that a round has used
        self._due = 0.0  # the next round, on the steady clock
        self._topics = _TopicAnswers()

    def start(self, parameters: Parameters) -> None:
        self._box = Box(*parameters.stream_box) if parameters.stream_box else None
        self._timer = steady_timer(self._node, 1 / parameters.stream_rate, self._tick)

    def stop(self) -> None:
        if self._timer:
            self._node.destroy_timer(self._timer)
        self._timer, self._topics, self._due = None, _TopicAnswers(), 0.0

    def _take_box(self, roi: RegionOfInterest) -> None:
        self._box = box_from(roi)

    async def _tick(self) -> None:
        """While anyone listens, a frame starts a round as it comes. The timer only begins that."""
        timer = self._timer
        while self._timer is timer and (heard := self._heard()):
            # Without a frame there is nothing to say; the diagnostics give the cause.
            with suppress(TriathlonError):
                if capture := await self._due_capture():
                    await self._round(capture, heard)
                    continue
            await self._runtime.signal.wait()
        if self._timer is timer:
            self._topics.keep(())

    def _heard(self) -> list[str]:
        heard = [name for name, each in self._publishers.items() if each.get_subscription_count()]
        return heard + ['tf'] * bool(self._runtime.frames and self._runtime.frames.has_subscribers)

    async def _due_capture(self) -> Capture | None:
        if time.monotonic() < self._due:
            return None
        setup, camera = self._runtime.active()
        capture, period = _newest(camera), 1 / setup.parameters.stream_rate
        arrived = capture.first_arrived / SECOND
        # A frame from before it was due makes way for the next, unless none comes.
        is_early = arrived < self._due and time.monotonic() < self._due + period
        if is_early or capture.first_arrived <= self._last_arrival:
            return None
        # With half a period of slack, so that a camera of just this rate loses no frame.
        self._due = max(self._due, arrived - period / 2) + period
        return capture

    async def _round(self, capture: Capture, heard: list[str]) -> None:
        engine, (setup, camera) = self._runtime.engine, self._runtime.active()
        frames, toolbox = self._runtime.robot_frames(), setup.toolbox.snapshot()
        self._last_arrival, box, target = capture.first_arrived, self._box, frames.target()
        topics, questions = self._topics, _questions(toolbox, setup.parameters, box)
        wanted = {each for name in heard for each in SHOWN.get(name, [name])}
        if 'tf' in heard and questions['detect'].task:
            wanted.add('detect')
        if follows := 'pose' in wanted and _is_tracked(toolbox, questions['pose']):
            wanted.add('tracked')
        topics.keep(wanted)
        shown = dict[str, Outcome]()  # by task, in the camera's frame
        for group in _groups(toolbox, {t: each for t, each in questions.items() if t in wanted}):
            is_instance = follows and group == ['pose']
            # The displays show one frame, and an instance is of the frame that was just tracked.
            keeps_frame = is_instance or 'markers' in heard or 'debug_image' in heard
            if time.monotonic_ns() > capture.expires and not keeps_frame:
                capture = _newest(camera)
                self._last_arrival = capture.first_arrived
            asked = {topic: questions[topic] for topic in group}
            outcomes = await engine.run(partial(topics.outcomes, toolbox, capture, asked), LANE)
            self._runtime.active()  # A deactivation has cut them short.
            outcomes = await frames.confine(outcomes, [*asked.values()], capture.image)
            if group == ['tracked']:
                topics.tracked = outcomes[0]
            placed = await frames.place(outcomes, target, capture.image)
            frames.broadcast(outcomes, capture.image)
            for topic, outcome, sent in zip(group, outcomes, placed, strict=True):
                name = questions[topic].task or toolbox.defaults.get(questions[topic].kind, '')
                if name and not (is_instance and _has_detections(shown.get(name))):
                    shown[name] = outcome
                if topic in heard:
                    answer = answer_message(sent, questions[topic], capture.image.header)
                    self._publishers[topic].publish(recast(answer, TOPICS[topic]))
                if 'pose_stamped' in heard and has_pose(sent):
                    self._publishers['pose_stamped'].publish(pose_message(sent))

        if 'markers' in heard:
            lifetime = 1 / setup.parameters.stream_rate + setup.parameters.max_frame_age
            self._publishers['markers'].publish(_markers(frames, capture, shown, lifetime))
        if 'debug_image' in heard:
            roi = questions['detect'].box
            drawing = partial(displays.debug_image, capture, box, shown, toolbox.tasks, roi)
            self._publishers['debug_image'].publish(await engine.run(drawing, LANE))


def _markers(
    frames: RobotFrames, capture: Capture, outcomes: dict[str, Outcome], lifetime: float
) -> MarkerArray:
    """Without the transform only the captions are left, and they stay in the camera's frame."""
    target, header, camera = frames.target(), capture.image.header, RigidTransform.of()
    with suppress(NoTransform):
        camera = frames.motion(target, capture.image)
        header = Header(stamp=header.stamp, frame_id=target.frame_id or header.frame_id)
    placed = frames.place_now([*outcomes.values()], target, capture.image)
    return displays.markers(header, camera, dict(zip(outcomes, placed, strict=True)), lifetime)


def _newest(camera: CameraInput) -> Capture:
    camera.check_senders()
    needs, now = Needs(Depth.PREFERRED, color=False), time.monotonic_ns()
    # Where the ignore mask fails, the topics that need it say so, and the others go on.
    with suppress(TriathlonError):
        return camera.feed.newest(replace(needs, ignore=True), now)
    return camera.feed.newest(needs, now)


def _questions(toolbox: Toolbox, parameters: Parameters, box: Box | None) -> dict[str, Question]:
    """By topic. `tracked` comes just before `pose`, which may be one of its instances."""
    tasks, questions = toolbox.tasks, {}
    wanted = [known_spelling(name, tasks) for name in parameters.stream_tasks]
    roi = Box(*parameters.stream_roi) if parameters.stream_roi else None
    search = Question(box=roi, kind='detect', masks=parameters.stream_masks)
    for kind in KINDS:
        # One that isn't loaded is an error for every kind: it may be meant for this one.
        named = (n for n in wanted if n not in tasks or tasks[n].info.kind == kind)
        question = Question(next(named, ''), box if kind in BOXED_KINDS else None, kind=kind)
        if kind == 'detect':
            question = replace(search, task=question.task, box_task=parameters.stream_box_task)
        if kind == 'pose':
            question = toolbox.spelled(replace(question, label=parameters.stream_label))
            task = question.task or toolbox.defaults.get(kind, kind)
            questions['tracked'] = replace(search, task=task, label=question.label)
        questions[kind] = question
    return questions


def _groups(toolbox: Toolbox, questions: dict[str, Question]) -> list[list[str]]:
    """The topics that are asked at once."""
    alone = [topic for topic, question in questions.items() if _is_asked_alone(toolbox, question)]
    together = [topic for topic in questions if topic not in alone]
    return [together] * bool(together) + [[topic] for topic in alone]


def _has_detections(outcome: Outcome | None) -> bool:
    return isinstance(outcome, Answer) and bool(outcome.detections)


def _is_tracked(toolbox: Toolbox, question: Question) -> bool:
    """Whether its answer is one of the instances on the topic `tracked`."""
    task = toolbox.tasks.get(question.task or toolbox.defaults.get(question.kind, ''))
    return bool(question.box is None and task and task.gives_poses)


def _is_asked_alone(toolbox: Toolbox, question: Question) -> bool:
    """Detection and tracking are slow, so each is a job of its own, and requests fit between."""
    return question.kind == 'detect' or _is_tracked(toolbox, question)


class _TopicAnswers:
    """Each topic's answer about a frame, with the trackers that last from round to round."""

    def __init__(self) -> None:
        self._trackers: dict[str, Tracker] = {}
        self.tracked: Outcome = TriathlonError('nothing was tracked yet')  # in the workspace
        self._followed = 0  # an id

    def keep(self, topics: Collection[str]) -> None:
        """What nobody listens to misses frames, and so starts anew."""
        self._trackers = {name: each for name, each in self._trackers.items() if name in topics}

    def outcomes(
        self, toolbox: Toolbox, capture: Capture, questions: dict[str, Question]
    ) -> list[Outcome]:
        """`questions` are by topic. One for which `_is_asked_alone` holds must come alone."""
        topic, question = next(iter(questions.items()))
        if _is_asked_alone(toolbox, question):
            return [self._over_time(topic, toolbox, capture, question)]
        return _asked(toolbox, capture, *questions.values())

    def _over_time(
        self, topic: str, toolbox: Toolbox, capture: Capture, question: Question
    ) -> Outcome:
        if question.kind == 'detect':
            return attempt(self._tracked, topic, toolbox, capture, question)
        followed = self._instance(toolbox, self.tracked, question.label)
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
            tracker = Tracker.of(toolbox, question, background=True)
        tracker.toolbox, self._trackers[topic] = toolbox, tracker
        return tracker.update(capture.frame())

    def _instance(self, toolbox: Toolbox, tracked: Outcome, label: str) -> Outcome:
        """A pose has no id, so this stays with one instance until it is forgotten or left out."""
        if not isinstance(tracked, Answer):
            return tracked
        seen = {each.id: each.follow_up for each in tracked.detections or ()}
        tracker = self._trackers.get('tracked')
        has_left = tracker and tracker.sees(self._followed) and self._followed not in seen
        if has_left or not (tracker and tracker.remembers(self._followed)):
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
