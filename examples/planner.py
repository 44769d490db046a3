#!/usr/bin/env python3
"""A small planner: every two seconds it asks where it is, and what is in a box.

python3 examples/planner.py [X Y WIDTH HEIGHT]
"""

import sys
from contextlib import suppress

import rclpy
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.utilities import remove_ros_args

from triathlon_ros import Box, TriathlonError
from triathlon_ros.errors import Unrecognized
from triathlon_ros.ros.client import TriathlonClient


class Planner(Node):
    def __init__(self, box: Box | None) -> None:
        super().__init__('planner')
        self._box, self._eyes = box, TriathlonClient(self)
        self.create_timer(2.0, self._look)

    def _look(self) -> None:
        # After a move, only a frame from now on shows where the robot has got to.
        now = self.get_clock().now()
        try:
            thing = self._eyes.classify_object_async(self._box, not_before=now)
            room = self._eyes.classify_scene(not_before=now)
            self.get_logger().info(f'room: {room.label} ({room.hypotheses[0].score:.0%})')
            self.get_logger().info(f'object: {thing.result().label}')
        except Unrecognized as refusal:
            self.get_logger().info(f'not sure, so not acting: {refusal}')
        except TriathlonError as error:
            self.get_logger().warning(f'no answer: {error}')


if __name__ == '__main__':
    rclpy.init()
    numbers = [float(word) for word in remove_ros_args(sys.argv)[1:]]
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(Planner(Box(*numbers) if numbers else None))
