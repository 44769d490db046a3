"""What the lifecycle sets up and tears down, and the services and diagnostics use."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from rclpy.executors import Executor

from triathlon_ros.errors import NotActive
from triathlon_ros.ros.node.camera_input import CameraInput
from triathlon_ros.ros.node.parameters import Parameters
from triathlon_ros.ros.node.robot_frames import RobotFrames
from triathlon_ros.ros.node.waiting import RecentFault, Signal, Worker
from triathlon_ros.tasks.answer import Answer, Outcome
from triathlon_ros.toolbox import Toolbox

T = TypeVar('T')

ENGINE_TIMEOUT, LOADER_TIMEOUT = 10.0, 60.0  # seconds
LATENCIES_KEPT = 100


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
        self.latencies: deque[float] = deque(maxlen=LATENCIES_KEPT)
        self.depth_fault = RecentFault()
        self.setup: Configured | None = None
        self.camera: CameraInput | None = None
        self.frames: RobotFrames | None = None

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

    def note_answers(self, latency: float, from_camera: Iterable[Outcome]) -> None:
        """For the diagnostics: only a request shows that depth fails inside its box."""
        self.latencies.append(latency)
        for outcome in from_camera:
            if isinstance(outcome, Answer) and outcome.depth_fault:
                self.depth_fault.note(outcome.depth_fault)

    async def change_tasks(self, work: Callable[[], T]) -> T:
        """Loading and teaching take effect in the order in which they came."""
        return await self.loader.run(work, 'changes', self.configured().parameters.max_requests)

    def close(self) -> None:
        for worker in self.workers:
            worker.close()
