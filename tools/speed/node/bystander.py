"""A subscriber that does nothing with the camera's messages: the least that listening costs."""

from __future__ import annotations

import sys

from sensor_msgs.msg import CameraInfo, Image

from triathlon_ros.camera.topics import INPUTS
from triathlon_ros.ros.standalone import standalone_node
from triathlon_ros.ros.transport import QUEUE, image_sockets


def listen(namespace: str) -> None:
    """Prints a line when it is listening, and ends when its input closes."""
    streams = [[f'{namespace}/{name}'] for name in INPUTS if name.endswith('image')]
    with image_sockets(streams), standalone_node('bystander', namespace=namespace) as node:
        for name in INPUTS:
            kind = Image if name.endswith('image') else CameraInfo
            node.create_subscription(kind, name, lambda message: None, QUEUE)
        print(flush=True)
        sys.stdin.read()


if __name__ == '__main__':
    listen(sys.argv[1])
