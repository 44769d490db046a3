"""Blocking calls to a node's services, from a thread other than the one that spins."""

from __future__ import annotations

import threading
from typing import Any

from rclpy.client import Client
from rclpy.node import Node
from rclpy.task import Future

from triathlon_ros.errors import Overdue
from triathlon_ros.ros.node.perception import SERVICES
from triathlon_ros.ros.node.replies import SERVICE_QOS

TIMEOUT = 30.0


class Caller:
    def __init__(self, node: Node, target: str) -> None:
        self._node, self._target = node, target
        self._clients: dict[str, Client] = {}

    def ask(self, kind: str, **fields: Any) -> Any:
        return self.call(*SERVICES[kind], **fields)

    def call(self, service: Any, name: str, **fields: Any) -> Any:
        return result_of(self.send(service, name, **fields))

    def send(self, service: Any, name: str, **fields: Any) -> Future:
        if name not in self._clients:
            client = self._node.create_client(
                service, f'{self._target}/{name}', qos_profile=SERVICE_QOS
            )
            if not client.wait_for_service(TIMEOUT):
                raise Overdue(f'{client.srv_name} did not appear')
            self._clients[name] = client
        return self._clients[name].call_async(service.Request(**fields))


def result_of(future: Future) -> Any:
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    if not done.wait(TIMEOUT):
        raise Overdue(f'no reply came in {TIMEOUT:g} s')
    return future.result()
