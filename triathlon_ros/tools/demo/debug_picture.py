"""Save the node's debug image of a rendered room, as the README shows it.

python -m triathlon_ros.tools.demo.debug_picture FILE
"""

from __future__ import annotations

import os
import sys
import time
from dataclasses import astuple, replace
from queue import Queue

from PIL import Image as Picture
from sensor_msgs.msg import Image

from triathlon_ros.frames.decoding import decode_color
from triathlon_ros.ros.standalone import standalone_node
from triathlon_ros.tasks.catalog import NAMED
from triathlon_ros.tools.demo.staging import room
from triathlon_ros.tools.harness.caller import TIMEOUT
from triathlon_ros.tools.harness.node_process import NodeProcess
from triathlon_ros.tools.harness.player import Player, camera_messages


def main(file: str) -> None:
    (frame, box), namespace, pictures = room(), f'/demo_{os.getpid()}', Queue[Image]()
    watched = {'stream_tasks': 'tugboat', 'stream_box': list(astuple(box))}
    with (
        NodeProcess(namespace, None, tasks=list(NAMED), max_frame_age=TIMEOUT, **watched) as server,
        standalone_node('demo', namespace=namespace) as node,
        Player(node, namespace) as player,
    ):
        server.wait_for()
        player.wait_for_listener()
        player.publish(camera_messages(replace(frame, stamp=time.time_ns(), frame_id='camera')))
        player.wait_for_delivery()
        node.create_subscription(Image, 'triathlon/debug_image', pictures.put, 1)
        Picture.fromarray(decode_color(pictures.get(timeout=TIMEOUT))).save(file, optimize=True)


if __name__ == '__main__':
    main(sys.argv[1])
