"""What must be known before the node is made, and only a node can tell.

A child process finds it out, since Fast DDS reads its settings once, for a process's first node.
"""

from __future__ import annotations

import multiprocessing
import os
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import rclpy
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from triathlon_ros.errors import BadInput
from triathlon_ros.ros.conversions import SERVICES
from triathlon_ros.ros.fastdds import request_topic
from triathlon_ros.ros.node.camera_input import IMAGES, candidate_inputs
from triathlon_ros.ros.node.parameters import Parameters

PARAMETER_FLAGS = ('-p', '--param', '--params-file')


@dataclass
class Preview:
    overrides: dict[str, Any] = field(default_factory=dict)
    # The topics that each may come on: colour, depth, and each service that takes a frame.
    streams: list[set[str]] = field(default_factory=list)


def preview(argv: list[str]) -> Preview:
    """Empty for arguments that ROS refuses, as it will again, aloud, for the node itself."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context('fork').Process(target=_look, args=(argv, sender))
    child.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return Preview()
    finally:
        child.join()


def _look(argv: list[str], sender: Connection) -> None:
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
        found.streams = [{inputs[name] for inputs in candidates} for name in IMAGES]
    prefix = nodes[-1].get_fully_qualified_name()
    services = ['perceive', 'teach', *(name for _, name in SERVICES.values())]
    found.streams += [{request_topic(f'{prefix}/{name}')} for name in services]
    sender.send(found)
    for node in nodes:
        node.destroy_node()
    rclpy.shutdown()
