"""Keeps the camera's recent views, while a task could be asked about them."""

from __future__ import annotations

import time
from contextlib import suppress

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.clock import Clock
from rclpy.node import Node

from triathlon_ros.errors import TriathlonError
from triathlon_ros.ros.node.runtime import Runtime
from triathlon_ros.tasks.question import Depth, Needs

PERIOD = 1.0


class Looking:
    def __init__(self, node: Node, runtime: Runtime, steady: Clock) -> None:
        self._node, self._runtime = node, runtime
        node.create_timer(PERIOD, self._tick, MutuallyExclusiveCallbackGroup(), steady)

    async def _tick(self) -> None:
        # Without a frame there is nothing to keep; the diagnostics give the cause.
        with suppress(TriathlonError):
            setup, camera = self._runtime.active()
            if not any(t.info.kind == 'scene' for t in setup.toolbox.tasks.values()):
                return

            def note() -> None:
                now, node_time = time.monotonic_ns(), self._node.get_clock().now().nanoseconds
                camera.views.note(camera.feed.newest(Needs(Depth.PREFERRED), now), now, node_time)

            await self._runtime.engine.run(note, 'views')
