"""Detection, object class, object pose and scene class from one shared ResNet-18."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from triathlon_ros.errors import TriathlonError
from triathlon_ros.version import __version__

if TYPE_CHECKING:
    from triathlon_ros.frames.frame import Box, Frame, Intrinsics
    from triathlon_ros.tasks.answer import Answer, Detection, Extent, Hypothesis, Plane, Pose, Shape
    from triathlon_ros.tasks.question import Question
    from triathlon_ros.tasks.regions import Workspace
    from triathlon_ros.toolbox import Toolbox
    from triathlon_ros.tracking.tracker import Tracker

__all__ = [
    'Answer',
    'Box',
    'Detection',
    'Extent',
    'Frame',
    'Hypothesis',
    'Intrinsics',
    'Plane',
    'Pose',
    'Question',
    'Shape',
    'Toolbox',
    'Tracker',
    'TriathlonError',
    'Workspace',
    '__version__',
]


def __getattr__(name: str) -> Any:
    # On use: the messages live in this package too, and `ros2` reads them with a bare Python.
    if name in __all__:
        for source in (
            'frames.frame',
            'tasks.answer',
            'tasks.question',
            'tasks.regions',
            'toolbox',
            'tracking.tracker',
        ):
            if hasattr(module := import_module(f'{__name__}.{source}'), name):
                return getattr(module, name)
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
