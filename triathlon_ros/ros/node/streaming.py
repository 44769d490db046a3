"""Answers as topics, worked out only while someone subscribes."""

from __future__ import annotations

import time
from contextlib import suppress
from functools import partial
from typing import Any

from geometry_msgs.msg import PoseStamped
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.timer import Timer
from sensor_msgs.msg import Image, RegionOfInterest
from visualization_msgs.msg import MarkerArray

from triathlon_ros.camera.capture import Capture, Depth, Needs
from triathlon_ros.errors import TriathlonError
from triathlon_ros.frames.frame import Box
from triathlon_ros.msg import Detections, Result
from triathlon_ros.ros.conversions import box_from, fill_reply, roi_message, status_from
from triathlon_ros.ros.node import displays
from triathlon_ros.ros.node.camera_input import CameraInput
from triathlon_ros.ros.node.parameters import Parameters
from triathlon_ros.ros.node.runtime import Configured, Runtime
from triathlon_ros.tasks.kinds import KINDS

QUEUE = 1
TOPICS = {
    **dict.fromkeys(('object', 'scene', 'pose'), Result),
    'detect': Detections,
    'pose_stamped': PoseStamped,
    'markers': MarkerArray,
    'debug_image': Image,
}
# The kinds that the other topics show.
SHOWN = {'pose_stamped': ['pose'], 'markers': [*KINDS], 'debug_image': [*KINDS]}


class Streaming:
    def __init__(self, node: Node, runtime: Runtime) -> None:
        self._node, self._runtime = node, runtime
        self._publishers = {n: node.create_publisher(t, f'~/{n}', QUEUE) for n, t in TOPICS.items()}
        node.create_subscription(RegionOfInterest, '~/roi', self._take_box, QUEUE)
        self._box: Box | None = None
        self._timer: Timer | None = None
        self._last_image: object = None

    def start(self, parameters: Parameters) -> None:
        self._box = Box(*parameters.stream_box) if parameters.stream_box else None
        # Its own group, so that a round that is still at work makes the next one wait.
        group, steady = MutuallyExclusiveCallbackGroup(), Clock(clock_type=ClockType.STEADY_TIME)
        self._timer = self._node.create_timer(1 / parameters.stream_rate, self._tick, group, steady)

    def stop(self) -> None:
        if self._timer:
            self._node.destroy_timer(self._timer)
        self._timer = self._last_image = None

    def _take_box(self, roi: RegionOfInterest) -> None:
        self._box = box_from(roi)

    async def _tick(self) -> None:
        heard = [name for name, each in self._publishers.items() if each.get_subscription_count()]
        # Without a frame there is nothing to say; the diagnostics give the cause.
        with suppress(TriathlonError):
            if heard:
                await self._round(heard)

    async def _round(self, heard: list[str]) -> None:
        await self._runtime.engine.idle()
        setup, camera = self._runtime.active()
        capture = _newest(camera)
        if capture.color is self._last_image:
            return
        self._last_image, box, results = capture.color, self._box, {}
        kinds = {kind for name in heard for kind in SHOWN.get(name, [name])}
        for kind in (kind for kind in KINDS if kind in kinds):
            if await self._runtime.engine.idle() and time.monotonic_ns() > capture.expires:
                # Services held it up. The displays show one frame, so they miss this round.
                capture = _newest(camera)
                heard = [name for name in heard if name not in ('markers', 'debug_image')]
            work = partial(_result, setup, kind, capture, box if KINDS[kind].takes_box else None)
            results[kind] = await self._runtime.engine.run_when_idle(work)
            if kind in heard:
                self._publishers[kind].publish(results[kind])

        if 'pose_stamped' in heard and (pose := displays.pose_stamped(results['pose'])):
            self._publishers['pose_stamped'].publish(pose)
        if 'markers' in heard:
            lifetime = 1 / setup.parameters.stream_rate + setup.parameters.max_frame_age
            self._publishers['markers'].publish(displays.markers(results, lifetime))
        if 'debug_image' in heard:
            drawing = partial(displays.debug_image, capture.color, results)
            self._publishers['debug_image'].publish(
                await self._runtime.engine.run_when_idle(drawing)
            )


def _newest(camera: CameraInput) -> Capture:
    camera.check_senders()
    return camera.feed.newest(Needs(Depth.PREFERRED), time.monotonic_ns())


def _result(setup: Configured, kind: str, capture: Capture, box: Box | None) -> Any:
    result = TOPICS[kind](header=capture.color.header)
    if box:
        result.roi = roi_message(box)
    try:
        runner = setup.streamed(kind)
        result.task = runner.task.name
        fill_reply(result, capture.answer(runner, box, setup.modality_of(runner)))
    except (TriathlonError, FloatingPointError) as error:
        result.status = status_from(error)
    return result
