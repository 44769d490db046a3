"""Listen to the topics of scene, object and pose, while a camera runs."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict

from rclpy.node import Node
from sensor_msgs.msg import RegionOfInterest

from tools.harness.camera import RATE, Camera
from tools.speed.report import Figure
from tools.speed.subjects import SERVED, box_in
from triathlon_ros.errors import TriathlonError
from triathlon_ros.frames.frame import SECOND, stamp_of
from triathlon_ros.msg import Result
from triathlon_ros.ros.conversions import roi_message

SETTLE_SECONDS = 0.5


def measure(node: Node, target: str, camera: Camera, seconds: float) -> list[Figure]:
    """The node `target` must stream at the camera's rate."""
    delays: dict[int, list[float]] = defaultdict(list)  # by stamp

    def hear(result: Result) -> None:
        if result.modality not in ('', 'hallucinated'):
            delays[stamp_of(result)].append((time.time_ns() - stamp_of(result)) / 1e6)

    sender = node.create_publisher(RegionOfInterest, f'{target}/roi', 1)
    camera.stream(SETTLE_SECONDS)
    sender.publish(roi_message(box_in(camera.frame)))
    ears = [node.create_subscription(Result, f'{target}/{kind}', hear, RATE) for kind in SERVED]
    start = time.time_ns() + (SETTLE_SECONDS - 0.5 / RATE) * SECOND
    camera.stream(SETTLE_SECONDS + seconds)
    lasted = max((time.time_ns() - start) / SECOND, seconds)
    time.sleep(SETTLE_SECONDS)
    for ear in ears:
        node.destroy_subscription(ear)
    node.destroy_publisher(sender)

    whole = [max(each) for t, each in delays.items() if t >= start and len(each) == len(SERVED)]
    if not whole:
        raise TriathlonError('the node streamed no round')
    return [
        Figure('rounds on the topics', len(whole) / lasted, 'Hz', at_least=RATE - 0.5),
        Figure('from an image to its last result', statistics.median(whole), 'ms'),
    ]
