"""Calls to any of a node's services, with the replies as they come."""

from __future__ import annotations

from typing import Any

from rclpy.node import Node

from triathlon_ros.msg import Question
from triathlon_ros.ros.client import Calls, Pending
from triathlon_ros.ros.conversions import SERVICES, recast

TIMEOUT = 30.0


class Caller(Calls):
    def __init__(self, node: Node, target: str) -> None:
        super().__init__(node, target, TIMEOUT)

    def ask(self, kind: str, **fields: Any) -> Any:
        return self.call(*SERVICES[kind], **fields)

    def put(self, question: Question, **fields: Any) -> Any:
        """To the service of its kind."""
        service, name = SERVICES[question.kind]
        request = recast(question, service.Request, **fields)
        return self.send(service, name, request, _as_is).result()

    def call(self, service: Any, name: str, **fields: Any) -> Any:
        return self.start(service, name, **fields).result()

    def start(self, service: Any, name: str, **fields: Any) -> Pending:
        return self.send(service, name, service.Request(**fields), _as_is)


def _as_is(reply: Any) -> Any:
    return reply
