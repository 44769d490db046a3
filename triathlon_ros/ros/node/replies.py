"""The one place where a failure becomes a status."""

from __future__ import annotations

import time
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node

from triathlon_ros.errors import TriathlonError
from triathlon_ros.msg import Status
from triathlon_ros.ros.conversions import SERVICE_QOS, status_from

WARNING_PERIOD = 5.0


class Replies:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._last_warning: dict[tuple[str, int], float] = {}

    def serve(self, kind: Any, name: str, handle: Callable[[Any], Awaitable[Any]]) -> None:
        """Offer `~/name`. `handle` gives the reply, or raises."""

        async def callback(request: Any, reply: Any) -> Any:
            trace = ''
            try:
                reply = await handle(request)
            except Exception as error:
                reply = kind.Response(status=status_from(error))
                trace = '' if isinstance(error, TriathlonError) else traceback.format_exc()
            if reply.status.code not in (Status.OK, Status.UNRECOGNIZED):
                self._warn(name, reply.status, trace)
            return reply

        self._node.create_service(
            kind,
            f'~/{name}',
            callback,
            qos_profile=SERVICE_QOS,
            # So that the next request is taken while this one awaits something.
            callback_group=ReentrantCallbackGroup(),
        )

    def _warn(self, service: str, status: Status, trace: str) -> None:
        # rclpy throttles by call site, so one noisy failure would hide all others.
        now, code = time.monotonic(), status.code
        if now - self._last_warning.get((service, code), -WARNING_PERIOD) < WARNING_PERIOD:
            return
        self._last_warning[service, code] = now
        if trace:
            self._node.get_logger().error(f'{service}: {trace}')
        else:
            self._node.get_logger().warning(f'{service}: {status.message}')
