"""Where each driver publishes, and how to make it align depth to colour."""

from __future__ import annotations

from dataclasses import dataclass

INPUTS = ('color/image', 'color/camera_info', 'depth/image', 'depth/camera_info')


@dataclass(frozen=True)
class Preset:
    color: str
    depth: str
    align: str

    def topics(self) -> dict[str, str]:
        """By input. A CameraInfo stands beside its image."""
        topics = (self.color, info_topic(self.color), self.depth, info_topic(self.depth))
        return dict(zip(INPUTS, topics, strict=True))


def info_topic(image_topic: str) -> str:
    return f'{image_topic.rpartition("/")[0]}/camera_info'


PRESETS = {
    'realsense': Preset(
        '/camera/camera/color/image_raw',
        '/camera/camera/aligned_depth_to_color/image_raw',
        'start the driver with align_depth.enable:=true',
    ),
    'orbbec': Preset(
        '/camera/color/image_raw',
        '/camera/depth/image_raw',
        'start the driver with depth_registration:=true',
    ),
    'zed': Preset(
        '/zed/zed_node/rgb/color/rect/image',
        '/zed/zed_node/depth/depth_registered',
        'use depth/depth_registered, with the rgb or left image',
    ),
    'oak': Preset(
        '/oak/rgb/image_rect',
        '/oak/stereo/image_raw',
        'start the driver with stereo.i_align_depth:=true',
    ),
    'azure_kinect': Preset(
        '/rgb/image_raw',
        '/depth_to_rgb/image_raw',
        'start the driver with color_enabled:=true and use depth_to_rgb/image_raw',
    ),
}
GENERIC = Preset(
    'color/image',
    'depth/image',
    'turn on alignment in the driver (RealSense: align_depth.enable:=true, '
    'Orbbec: depth_registration:=true, OAK: stereo.i_align_depth:=true)',
)
