"""What each kind of task makes of its head's outputs."""

from triathlon_ros.tasks import pyramid
from triathlon_ros.tasks.kinds.base import Kind
from triathlon_ros.tasks.kinds.classification import Classification
from triathlon_ros.tasks.kinds.detection import ObjectDetection
from triathlon_ros.tasks.kinds.pose import PoseEstimation

KINDS: dict[str, Kind] = {
    'object': Classification(takes_box=True),
    'scene': Classification(takes_box=False),
    'pose': PoseEstimation(takes_box=True, needs_intrinsics=True, gives_position=True),
    'detect': ObjectDetection(
        takes_box=False, gives_position=True, detects=True, features=pyramid.CHANNELS
    ),
}
