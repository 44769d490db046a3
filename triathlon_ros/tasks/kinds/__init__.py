"""What each kind of task makes of its head's outputs."""

from triathlon_ros.tasks.kinds.classification import Classification
from triathlon_ros.tasks.kinds.pose import PoseEstimation

KINDS: dict[str, Classification] = {
    'object': Classification(takes_box=True),
    'scene': Classification(takes_box=False),
    'pose': PoseEstimation(takes_box=True, needs_geometry=True),
}
