"""What the lifecycle sets up and tears down, and the services and diagnostics use."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from rclpy.executors import Executor

from triathlon_ros.errors import NotActive
from triathlon_ros.frames.frame import Message
from triathlon_ros.ros.node.camera_input import CameraInput
from triathlon_ros.ros.node.parameters import Parameters
from triathlon_ros.ros.node.robot_frames import ObjectFrames, RobotFrames
from triathlon_ros.ros.node.waiting import Signal, Worker
from triathlon_ros.tasks.answer import Answer, Outcome
from triathlon_ros.toolbox import Toolbox

T = TypeVar('T')

ENGINE_TIMEOUT, LOADER_TIMEOUT = 10.0, 60.0


@dataclass(frozen=True)
class Configured:
    parameters: Parameters
    toolbox: Toolbox


class Runtime:
    def __init__(self, executor: Executor) -> None:
        self.signal = Signal(executor)
        self.engine = Worker('engine', executor, self.signal, ENGINE_TIMEOUT)
        # Loading takes a good part of a second, which answers shouldn't queue behind.
        self.loader = Worker('loader', executor, self.signal, LOADER_TIMEOUT)
        self.workers = self.engine, self.loader
        self.recent = RecentAnswers()
        self.setup: Configured | None = None
        self.camera: CameraInput | None = None
        self.frames: RobotFrames | None = None
        self.objects: ObjectFrames | None = None  # with publish_tf

    def configured(self) -> Configured:
        if self.setup is None:
            raise NotActive('the node is not configured; configure and activate it')
        return self.setup

    def active(self) -> tuple[Configured, CameraInput]:
        setup = self.configured()
        if self.camera is None:
            raise NotActive('the node is inactive; activate it')
        return setup, self.camera

    def robot_frames(self) -> RobotFrames:
        self.active()
        assert self.frames
        return self.frames

    def broadcast(self, outcomes: Sequence[Outcome], image: Message) -> None:
        if self.objects:
            self.objects.broadcast(outcomes, image)

    async def change_tasks(self, work: Callable[[], T]) -> T:
        """Loads and lessons take effect in the order in which they came."""
        return await self.loader.run(work, 'changes', self.configured().parameters.max_requests)

    def close(self) -> None:
        for worker in self.workers:
            worker.close()


# What the last answers say about the node's health.

LATENCIES_KEPT = 100
# Long enough for the diagnostics to show it twice.
FAULT_KEPT = 2.5


class RecentAnswers:
    def __init__(self) -> None:
        self.latencies: deque[float] = deque(maxlen=LATENCIES_KEPT)
        self._fault, self._fault_time = '', 0.0

    def note(self, latency: float, from_camera: Iterable[Outcome]) -> None:
        self.latencies.append(latency)
        for outcome in from_camera:
            if isinstance(outcome, Answer) and outcome.depth_fault:
                self._fault, self._fault_time = outcome.depth_fault, time.monotonic()

    def depth_fault(self) -> str:
        """Only a request shows that depth fails inside its box."""
        return self._fault if time.monotonic() - self._fault_time < FAULT_KEPT else ''
