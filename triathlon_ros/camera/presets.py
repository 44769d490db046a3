"""Where each driver publishes, and how to make it align depth to colour."""

from __future__ import annotations

from dataclasses import dataclass, replace
from posixpath import commonpath, join

INPUTS = ('color/image', 'color/camera_info', 'depth/image', 'depth/camera_info')


@dataclass(frozen=True)
class Preset:
    color: str
    depth: str
    align: str
    # Where other models and versions publish colour, below the folder that colour and depth share.
    other_colors: tuple[str, ...] = ()
    # What may stand between a namespace and those topics, once the driver has been renamed.
    renamed: tuple[str, ...] = ('',)

    def topics(self) -> dict[str, str]:
        """By input. A CameraInfo stands beside its image."""
        topics = (self.color, info_topic(self.color), self.depth, info_topic(self.depth))
        return dict(zip(INPUTS, topics, strict=True))

    def variants(self, namespace: str = '') -> list[Preset]:
        """Wherever this driver may publish, the preferred place first.

        A driver that is pushed into a namespace keeps its whole path. One that is given it as a
        launch argument replaces a part of the path, and each driver another part.
        """
        root = commonpath([self.color, self.depth]).rstrip('/')
        color, depth = (each.removeprefix(root).lstrip('/') for each in (self.color, self.depth))
        roots = [root or '/' * self.color.startswith('/')]
        if namespace := namespace.rstrip('/'):
            # A relative one is looked for under the node's namespace first.
            spaces = dict.fromkeys([namespace, join('/', namespace)])
            roots = [join(s, rest) for s in spaces for rest in (root.lstrip('/'), *self.renamed)]
        return [
            replace(self, color=join(root, each), depth=join(root, depth))
            for root in roots
            for each in (color, *self.other_colors)
        ]


def info_topic(image_topic: str) -> str:
    return f'{image_topic.rpartition("/")[0]}/camera_info'


PRESETS = {
    'realsense': Preset(
        '/camera/camera/color/image_raw',
        '/camera/camera/aligned_depth_to_color/image_raw',
        'start the driver with align_depth.enable:=true',
        other_colors=('color/image_rect_raw',),  # D405
        renamed=('camera', ''),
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
        other_colors=('rgb/image_rect_color',),  # before 5.1
        renamed=('zed', 'zed_node', ''),
    ),
    'oak': Preset(
        '/oak/rgb/image_rect',
        '/oak/stereo/image_raw',
        "set the driver's stereo.i_aligned:=true (depthai-ros 2: stereo.i_align_depth:=true)",
        other_colors=('rgb/image_raw',),  # depthai-ros 3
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
    'Orbbec: depth_registration:=true, OAK: stereo.i_aligned or i_align_depth)',
)
