"""Run the node until a signal ends it."""

from __future__ import annotations

import sys
import time
import traceback

import rclpy
from rclpy.exceptions import ParameterException
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import TransitionCallbackReturn
from rclpy.logging import get_logger
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions

from triathlon_ros.errors import TriathlonError
from triathlon_ros.memory import use_one_heap
from triathlon_ros.ros.fastdds import image_sockets
from triathlon_ros.ros.node.lifecycle import TriathlonNode
from triathlon_ros.ros.node.preview import preview
from triathlon_ros.ros.signals import until_signal

# After a signal, time for the calls in flight to get their replies.
DRAIN = 0.3


def main() -> int:
    use_one_heap()
    previewed = preview(sys.argv)
    overrides = [Parameter(name, value=value) for name, value in previewed.overrides.items()]
    # rclpy's own handlers would shut the context down under a running callback.
    rclpy.init(args=sys.argv, signal_handler_options=SignalHandlerOptions.NO)
    # With more threads, rclpy's executor takes a whole core and drops most images.
    executor = SingleThreadedExecutor()
    try:
        with image_sockets(previewed.streams):
            node = TriathlonNode(executor, parameter_overrides=overrides)
    except (TriathlonError, ParameterException) as error:
        get_logger('triathlon').fatal(str(error))
        return 1
    steps = (node.trigger_configure, node.trigger_activate) if node.autostart else ()
    started = all(step() == TransitionCallbackReturn.SUCCESS for step in steps)
    if started:
        _spin_until_signal(executor, node)
    node.runtime.close()
    executor.remove_node(node)
    node.destroy_node()
    rclpy.shutdown()
    return 0 if started else 1


def _spin_until_signal(executor: SingleThreadedExecutor, node: TriathlonNode) -> None:
    until_signal(lambda: _spin_once(executor, node))
    node.stop_serving()
    deadline = time.monotonic() + DRAIN
    while time.monotonic() < deadline or any(each.awaited for each in node.runtime.workers):
        _spin_once(executor, node)


def _spin_once(executor: SingleThreadedExecutor, node: TriathlonNode) -> None:
    try:
        executor.spin_once()
    except Exception:
        # For one: replying to a caller that has gone raises on Humble.
        node.get_logger().error(traceback.format_exc(), throttle_duration_sec=5)
