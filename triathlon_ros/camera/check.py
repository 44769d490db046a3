"""Would the camera's newest frame do for these needs? For the diagnostics and the doctor."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from triathlon_ros.camera.feed import CameraFeed
from triathlon_ros.errors import TriathlonError
from triathlon_ros.frames.frame import Frame
from triathlon_ros.frames.observation import Observation
from triathlon_ros.status import HALLUCINATING
from triathlon_ros.tasks.question import Depth, Needs

# What a fault in depth means to a task that answers nonetheless.
WITHOUT_DEPTH = {Depth.PREFERRED: HALLUCINATING, Depth.OPTIONAL: 'no position: '}


@dataclass
class CameraCheck:
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # that change no answer
    serves_some: bool = False
    valid_depth: float | None = None


def check_camera(
    feed: CameraFeed,
    needs: Iterable[Needs],
    now: Callable[[], int],
    observe: Callable[[Frame], Observation] = Observation,
) -> CameraCheck:
    check = CameraCheck()
    # By cause, with what that costs the greatest need that it touches.
    problems: dict[str, str] = {}
    for need in sorted(needs, reverse=True):
        try:
            seen = observe(feed.newest(need, now()).frame(need.depth is not Depth.UNUSED))
        except TriathlonError as error:
            problems.setdefault(str(error), '')
            continue
        if seen.frame.depth is not None:
            check.valid_depth = float(np.mean(seen.frame.depth > 0))
        picture_fault = seen.picture.fault or seen.picture.cover
        fatal = [picture_fault * need.color, seen.intrinsics_fault * need.intrinsics]
        if need.depth is Depth.REQUIRED:
            fatal.append(seen.depth_fault(seen.frame.whole))
        elif need.depth is Depth.PREFERRED or (
            need.depth is Depth.OPTIONAL and 'depth/image' in feed.advertised
        ):
            problems.setdefault(seen.depth_fault(seen.frame.whole), WITHOUT_DEPTH[need.depth])
        problems = problems | {cause: '' for cause in fatal if cause not in problems}
        check.serves_some |= not any(fatal)
    check.problems = [cost + cause for cause, cost in problems.items() if cause]
    check.warnings = feed.oddities()
    return check
