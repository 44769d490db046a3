"""Run the node until a signal ends it."""

from __future__ import annotations

import multiprocessing
import os
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import rclpy
from rclpy.exceptions import ParameterException
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import TransitionCallbackReturn
from rclpy.logging import get_logger
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions

from triathlon_ros.camera.topics import IGNORE
from triathlon_ros.errors import BadInput, TriathlonError
from triathlon_ros.memory import use_one_heap
from triathlon_ros.ros.conversions import SERVICES
from triathlon_ros.ros.node.camera_input import IMAGES, candidate_inputs
from triathlon_ros.ros.node.lifecycle import TriathlonNode
from triathlon_ros.ros.node.parameters import Parameters
from triathlon_ros.ros.transport import image_sockets, request_topic
from triathlon_ros.startup import until_signal

# After a signal, seconds for the calls in flight to get their replies.
DRAIN = 0.3
PARAMETER_FLAGS = ('-p', '--param', '--params-file')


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


@dataclass
class Preview:
    """What must be known before the node is made, and only a node can tell."""

    overrides: dict[str, Any] = field(default_factory=dict)
    # The topics that each may come on: each image, and each service that takes a frame.
    streams: list[set[str]] = field(default_factory=list)


def preview(argv: list[str]) -> Preview:
    """In a child process, since Fast DDS reads its settings once, for a process's first node.

    Empty for arguments that ROS refuses, as it will again, aloud, for the node itself.
    """
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context('fork').Process(target=_read_arguments, args=(argv, sender))
    child.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return Preview()
    finally:
        child.join()


def _read_arguments(argv: list[str], sender: Connection) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.environ['ROS_AUTOMATIC_DISCOVERY_RANGE'] = 'OFF'
    quiet = ['--ros-args', '--disable-external-lib-logs']
    rclpy.init(args=quiet, signal_handler_options=SignalHandlerOptions.NO)
    found = Preview()
    # Given together, a value of one type can beat a later one of another, so each is read alone.
    flags = [index for index, word in enumerate(argv) if word in PARAMETER_FLAGS]
    nodes = []
    for kept in flags or [-1]:
        others = {index + step for index in flags if index != kept for step in (0, 1)}
        words = [word for index, word in enumerate(argv) if index not in others]
        nodes.append(
            Node('triathlon', cli_args=words, enable_rosout=False, start_parameter_services=False)
        )
        found.overrides |= {name: p.value for name, p in nodes[-1]._parameter_overrides.items()}
    with suppress(BadInput):
        candidates = candidate_inputs(nodes[-1], Parameters.from_values(found.overrides))
        found.streams = [{inputs[name] for inputs in candidates} for name in (*IMAGES, IGNORE)]
    prefix = nodes[-1].get_fully_qualified_name()
    services = ['perceive', 'teach', *(name for _, name in SERVICES.values())]
    found.streams += [{request_topic(f'{prefix}/{name}')} for name in services]
    sender.send(found)
    for node in nodes:
        node.destroy_node()
    rclpy.shutdown()
