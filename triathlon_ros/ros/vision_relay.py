"""Republish the node's results as vision_msgs, so that the node doesn't need that package."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import rclpy
from geometry_msgs.msg import Pose
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from rclpy.subscription import Subscription
from std_msgs.msg import Header
from vision_msgs.msg import (
    Classification,
    Detection2D,
    Detection2DArray,
    Detection3D,
    Detection3DArray,
    ObjectHypothesis,
    ObjectHypothesisWithPose,
)

from triathlon_ros.msg import Detection, Detections, Result, Status
from triathlon_ros.ros.conversions import outcome_from
from triathlon_ros.ros.messages import has_pose, mesh_box, pose_message
from triathlon_ros.startup import until_signal

QUEUE = 1
FOLLOW_PERIOD = 0.5
# The radius that holds 90% of a round Gaussian in three dimensions.
SIGMAS_IN_90_PERCENT = 2.5


def main() -> None:
    rclpy.init(args=sys.argv, signal_handler_options=SignalHandlerOptions.NO)
    relay = _VisionRelay()
    until_signal(partial(rclpy.spin_once, relay))
    relay.destroy_node()
    rclpy.shutdown()


class _VisionRelay(Node):
    """It subscribes only while it has subscribers, or the node would compute for nobody."""

    def __init__(self) -> None:
        super().__init__('triathlon_vision')
        self._outputs = {
            name: self.create_publisher(relay.output_type, f'~/{name}', QUEUE)
            for name, relay in RELAYS.items()
        }
        self._inputs: dict[str, Subscription] = {}
        self.create_timer(FOLLOW_PERIOD, self._follow_subscribers)

    def _follow_subscribers(self) -> None:
        for name, output in self._outputs.items():
            if output.get_subscription_count() and name not in self._inputs:
                relay = RELAYS[name]
                self._inputs[name] = self.create_subscription(
                    relay.source_type,
                    f'triathlon/{relay.source}',
                    partial(self._relay, name),
                    QUEUE,
                )
            elif not output.get_subscription_count() and name in self._inputs:
                self.destroy_subscription(self._inputs.pop(name))

    def _relay(self, name: str, result: Any) -> None:
        if (message := RELAYS[name].convert(result)) is not None:
            self._outputs[name].publish(message)


def classification(result: Result) -> Classification:
    return Classification(header=result.header, results=_hypotheses(result))


def detections_2d(result: Result) -> Detection2DArray:
    header, hypotheses = _image_header(result), _hypotheses(result)
    detections = [_in_image(header, hypotheses, result.roi)] if hypotheses else []
    return Detection2DArray(header=header, detections=detections)


def detections_3d(result: Result) -> Detection3DArray:
    detection = _posed(result)
    return Detection3DArray(header=result.header, detections=[detection] if detection else [])


def found_2d(result: Detections) -> Detection2DArray | None:
    """Nothing unless it is OK: an empty array would say that nothing is there."""
    header = _image_header(result)
    boxes = [
        _with_id(_in_image(header, _names(each), each.roi), each) for each in result.detections
    ]
    is_ok = result.status.code == Status.OK
    return Detection2DArray(header=header, detections=boxes) if is_ok else None


def found_3d(result: Detections) -> Detection3DArray | None:
    """Those with a place. Where none has one, that doesn't mean that nothing is there."""
    placed = [
        _with_id(detection, each)
        for each in result.detections
        if (detection := _found_in_space(result.header, each))
    ]
    is_known = result.status.code == Status.OK and (placed or not result.detections)
    return Detection3DArray(header=result.header, detections=placed) if is_known else None


def _hypothesis(answer: Any) -> ObjectHypothesis:
    return ObjectHypothesis(class_id=answer.label, score=answer.score)


def _hypotheses(result: Result) -> list[ObjectHypothesis]:
    """None unless it is OK: these messages have no status, and any hypothesis would be acted on."""
    accepted = result.hypotheses if result.status.code == Status.OK else []
    return list(map(_hypothesis, accepted))


def _image_header(result: Result | Detections) -> Header:
    """Pixels are the camera's, whatever the target_frame."""
    return Header(stamp=result.header.stamp, frame_id=result.image_frame)


def _in_image(header: Any, hypotheses: list[ObjectHypothesis], roi: Any) -> Detection2D:
    results = [ObjectHypothesisWithPose(hypothesis=each) for each in hypotheses]
    detection = Detection2D(header=header, results=results)
    detection.bbox.center.position.x = roi.x_offset + roi.width / 2
    detection.bbox.center.position.y = roi.y_offset + roi.height / 2
    detection.bbox.size_x, detection.bbox.size_y = float(roi.width), float(roi.height)
    return detection


def _in_space(header: Any, hypothesis: ObjectHypothesis, pose: Pose) -> Detection3D:
    result = ObjectHypothesisWithPose(hypothesis=hypothesis)
    detection = Detection3D(header=header, results=[result])
    result.pose.pose = detection.bbox.center = pose
    return detection


def _posed(result: Result) -> Detection3D | None:
    if not (has_pose(answer := outcome_from(result)) and (pose := answer.pose)):
        return None
    # The pose belongs to the best label alone.
    detection = _in_space(result.header, _hypotheses(result)[0], pose_message(answer).pose)
    if box := mesh_box(pose):
        detection.bbox.center, detection.bbox.size = box
        radii = np.repeat([pose.position_error, pose.orientation_error], 3)
        detection.results[0].pose.covariance = np.diag((radii / SIGMAS_IN_90_PERCENT) ** 2).ravel()
    return detection


def _found_in_space(header: Header, found: Detection) -> Detection3D | None:
    """The most that is known: a fitted mesh, or else an extent, or else a position."""
    if found.follow_up and found.follow_up[0].has_pose and (fitted := _posed(found.follow_up[0])):
        return fitted
    if not (found.has_position or found.has_extent):
        return None
    place = Pose(position=found.position) if found.has_position else found.extent.pose
    detection = _in_space(header, _names(found)[0], place)
    if found.has_extent:
        detection.bbox.center, detection.bbox.size = found.extent.pose, found.extent.size
    return detection


def _names(found: Detection) -> list[ObjectHypothesis]:
    """A follow-up that is OK knows better what it is."""
    return next(map(_hypotheses, found.follow_up), None) or [_hypothesis(found)]


def _with_id(detection: Any, found: Detection) -> Any:
    detection.id = str(found.id or '')
    return detection


class _Relay(NamedTuple):
    source: str
    source_type: type
    output_type: type
    convert: Callable[[Any], Any]


RELAYS = {
    'scene': _Relay('scene', Result, Classification, classification),
    'object': _Relay('object', Result, Detection2DArray, detections_2d),
    'pose': _Relay('pose', Result, Detection3DArray, detections_3d),
    'detect': _Relay('detect', Detections, Detection2DArray, found_2d),
    'detect_3d': _Relay('detect', Detections, Detection3DArray, found_3d),
    'tracked': _Relay('tracked', Detections, Detection2DArray, found_2d),
    'tracked_3d': _Relay('tracked', Detections, Detection3DArray, found_3d),
}
