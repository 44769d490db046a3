"""Detection, object class, object pose and scene class from one shared ResNet-18."""

from triathlon_ros.errors import TriathlonError
from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.tasks.answer import Answer, Detection, Hypothesis, Pose
from triathlon_ros.toolbox import Toolbox

__version__ = '0.4.0'
__all__ = [
    'Answer',
    'Box',
    'Detection',
    'Frame',
    'Hypothesis',
    'Intrinsics',
    'Pose',
    'Toolbox',
    'TriathlonError',
]
