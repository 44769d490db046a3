"""Republish the node's results as vision_msgs, so that the node doesn't need that package."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

import rclpy
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from rclpy.subscription import Subscription
from vision_msgs.msg import (
    Classification,
    Detection2D,
    Detection2DArray,
    Detection3D,
    Detection3DArray,
    ObjectHypothesis,
    ObjectHypothesisWithPose,
)

from triathlon_ros.msg import Result, Status
from triathlon_ros.ros.displays import pose_stamped
from triathlon_ros.ros.signals import until_signal

QUEUE = 1
FOLLOW_PERIOD = 0.5


def _hypotheses(result: Result) -> list[ObjectHypothesis]:
    """None unless it is OK: these messages have no status, and any hypothesis would be acted on."""
    accepted = result.hypotheses if result.status.code == Status.OK else []
    return [ObjectHypothesis(class_id=each.label, score=each.score) for each in accepted]


def classification(result: Result) -> Classification:
    return Classification(header=result.header, results=_hypotheses(result))


def detections_2d(result: Result) -> Detection2DArray:
    results = [ObjectHypothesisWithPose(hypothesis=each) for each in _hypotheses(result)]
    detection, roi = Detection2D(header=result.header, results=results), result.roi
    detection.bbox.center.position.x = roi.x_offset + roi.width / 2
    detection.bbox.center.position.y = roi.y_offset + roi.height / 2
    detection.bbox.size_x, detection.bbox.size_y = float(roi.width), float(roi.height)
    return Detection2DArray(header=result.header, detections=[detection] if results else [])


def detections_3d(result: Result) -> Detection3DArray:
    message = Detection3DArray(header=result.header)
    if pose := pose_stamped(result):
        # The rotation belongs to the best label alone.
        best = ObjectHypothesisWithPose(hypothesis=_hypotheses(result)[0])
        detection = Detection3D(header=result.header, results=[best])
        best.pose.pose = detection.bbox.center = pose.pose
        message.detections = [detection]
    return message


RELAYS: dict[str, tuple[type, Any]] = {
    'scene': (Classification, classification),
    'object': (Detection2DArray, detections_2d),
    'pose': (Detection3DArray, detections_3d),
}


class VisionRelay(Node):
    """It subscribes only while it has subscribers, or the node would compute for nobody."""

    def __init__(self) -> None:
        super().__init__('triathlon_vision')
        self._outputs = {
            k: self.create_publisher(t, f'~/{k}', QUEUE) for k, (t, _) in RELAYS.items()
        }
        self._inputs: dict[str, Subscription] = {}
        self.create_timer(FOLLOW_PERIOD, self._follow_subscribers)

    def _follow_subscribers(self) -> None:
        for kind, output in self._outputs.items():
            if output.get_subscription_count() and kind not in self._inputs:
                relay = partial(self._relay, kind)
                self._inputs[kind] = self.create_subscription(
                    Result, f'triathlon/{kind}', relay, QUEUE
                )
            elif not output.get_subscription_count() and kind in self._inputs:
                self.destroy_subscription(self._inputs.pop(kind))

    def _relay(self, kind: str, result: Result) -> None:
        self._outputs[kind].publish(RELAYS[kind][1](result))


def main() -> None:
    rclpy.init(args=sys.argv, signal_handler_options=SignalHandlerOptions.NO)
    relay = VisionRelay()
    until_signal(partial(rclpy.spin_once, relay))
    relay.destroy_node()
    rclpy.shutdown()
