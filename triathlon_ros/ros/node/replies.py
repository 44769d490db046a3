"""The one place where a failure becomes a status."""

from __future__ import annotations

import time
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import QoSProfile

from triathlon_ros.errors import TriathlonError
from triathlon_ros.ros.conversions import status_from

# With the default of 10, the middleware drops the rest of a burst before we can say BUSY.
SERVICE_QOS = QoSProfile(depth=512)
WARNING_PERIOD = 5.0


class Replies:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._last_warning: dict[tuple[str, int], float] = {}

    def serve(self, kind: Any, name: str, handle: Callable[[Any, Any], Awaitable[None]]) -> None:
        """Offer `~/name`. `handle` fills the reply, or raises."""

        async def callback(request: Any, reply: Any) -> Any:
            try:
                await handle(request, reply)
            except Exception as error:
                reply = kind.Response(status=status_from(error))
                self._warn(name, reply.status.code, error)
            return reply

        self._node.create_service(
            kind,
            f'~/{name}',
            callback,
            qos_profile=SERVICE_QOS,
            # So that the next request is taken while this one awaits something.
            callback_group=ReentrantCallbackGroup(),
        )

    def _warn(self, service: str, code: int, error: Exception) -> None:
        # rclpy throttles by call site, so one noisy failure would hide all others.
        now = time.monotonic()
        if now - self._last_warning.get((service, code), -WARNING_PERIOD) < WARNING_PERIOD:
            return
        self._last_warning[service, code] = now
        if isinstance(error, TriathlonError):
            self._node.get_logger().warning(f'{service}: {error}')
        else:
            self._node.get_logger().error(f'{service}: {traceback.format_exc()}')
