"""Would the camera's newest frame do for these needs? For the diagnostics and the doctor."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from triathlon_ros.camera.capture import Depth, Needs
from triathlon_ros.camera.feed import CameraFeed
from triathlon_ros.errors import TriathlonError
from triathlon_ros.frames.blank import is_blank
from triathlon_ros.runner import BLANK, MIN_VALID_DEPTH
from triathlon_ros.status import HALLUCINATING


@dataclass
class CameraCheck:
    problems: list[str] = field(default_factory=list)
    serves_some: bool = False
    valid_depth: float | None = None


def check_camera(feed: CameraFeed, needs: Iterable[Needs], now: Callable[[], int]) -> CameraCheck:
    check = CameraCheck()
    for need in needs:
        problem, serves = '', False
        try:
            frame, problem = feed.newest(need, now()).decoded(need)
        except TriathlonError as error:
            problem = str(error)
        else:
            if frame.depth is not None:
                check.valid_depth = float(np.mean(frame.depth > 0))
                if check.valid_depth < MIN_VALID_DEPTH:
                    problem = f'only {check.valid_depth:.0%} of the depth pixels are valid'
            serves = not problem or need.depth is not Depth.REQUIRED
            if serves and problem:
                problem = HALLUCINATING + problem if need.depth is Depth.PREFERRED else ''
            if is_blank(frame):
                problem, serves = BLANK, False
        check.serves_some |= serves
        if problem and problem not in check.problems:
            check.problems.append(problem)
    return check
