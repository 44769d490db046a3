"""The node's health on /diagnostics, worked out only while someone listens."""

from __future__ import annotations

import time
from functools import partial

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from triathlon_ros.camera.doctor import check_camera
from triathlon_ros.errors import TriathlonError
from triathlon_ros.ros.node.runtime import Runtime
from triathlon_ros.ros.node.waiting import steady_timer
from triathlon_ros.tasks.answer import HALLUCINATING
from triathlon_ros.tasks.question import Depth, Needs, Question

PERIOD = 1.0  # seconds


class Diagnostics:
    def __init__(self, node: Node, runtime: Runtime) -> None:
        self._node, self._runtime = node, runtime
        self._publisher = node.create_publisher(DiagnosticArray, '/diagnostics', 10)
        steady_timer(node, PERIOD, self._publish)

    async def _publish(self) -> None:
        if not self._publisher.get_subscription_count():
            return
        status = DiagnosticStatus(name=f'{self._node.get_fully_qualified_name()}: perception')
        try:
            await self._fill(status)
        except TriathlonError as error:
            status.level, status.message = DiagnosticStatus.WARN, str(error)
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)

    async def _fill(self, status: DiagnosticStatus) -> None:
        setup, camera = self._runtime.active()
        toolbox = setup.toolbox.snapshot()
        needs = {toolbox.needs(Question(name)) for name in toolbox.tasks}
        needs = needs or {Needs(Depth.UNUSED)}
        check = await self._runtime.loader.run(
            partial(check_camera, camera.feed, needs, time.monotonic_ns, toolbox.observe), 'check'
        )
        health = camera.feed.health(time.monotonic_ns())
        latencies, fault = [*self._runtime.latencies], self._runtime.depth_fault.cause
        if fault and not check.problems:
            check.problems.append(HALLUCINATING + fault)
        for worker in self._runtime.workers:
            if cause := worker.overload.cause:
                check.warnings.append(f'overloaded: {cause}')
        median, worst = np.quantile(latencies, [0.5, 0.95]) if latencies else [None] * 2
        figures = {
            'color_rate_hz': health.color_rate,
            'depth_rate_hz': health.depth_rate,
            'skew_s': health.skew,
            'frame_age_s': health.frame_age,
            'valid_depth_share': check.valid_depth,
            'latency_median_s': median,
            'latency_p95_s': worst,
            'jobs': sum(self._runtime.engine.scheduler.queued().values()),
        }
        values = {key: 'unknown' if x is None else f'{x:.4g}' for key, x in figures.items()}
        values |= {'device': toolbox.engine.description, 'tasks': ', '.join(toolbox.tasks)}
        status.values = [KeyValue(key=key, value=value) for key, value in values.items()]
        status.hardware_id = camera.topics['color/image']
        status.message = '; '.join(check.problems + check.warnings) or 'serving'
        if check.problems or check.warnings:
            status.level = DiagnosticStatus.WARN if check.serves_some else DiagnosticStatus.ERROR
