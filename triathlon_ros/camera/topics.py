"""Which topics are a camera's four inputs: by a driver's preset, or among those of a system."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from posixpath import commonpath, join

from triathlon_ros.errors import BadData
from triathlon_ros.frames.decoding import (
    COLOR_ENCODINGS,
    DEPTH_ENCODINGS,
    encoding_of,
    is_compressed,
)
from triathlon_ros.frames.frame import Message

INPUTS = ('color/image', 'color/camera_info', 'depth/image', 'depth/camera_info')
IGNORE = 'ignore/image'  # a fifth, optional one, which a self-filter publishes
IMAGE_TYPES = ('sensor_msgs/msg/Image', 'sensor_msgs/msg/CompressedImage')
INFO_TYPE = 'sensor_msgs/msg/CameraInfo'
# Pictures that have the encoding of colour or depth, and are neither.
LOOKALIKES = ('infra', '/ir/', '/ir_', 'confidence', 'disparity', 'debug', 'ignore')
# One channel of 16 bits or more is depth or intensity. The last such word in its topic tells which.
CONTENT = re.compile(
    r'(?<![a-z])(?:(?P<depth>depth|distance|range|stereo|disparity|confidence)'
    r'|intensit|amplitude|texture|infra|ir(?![a-z])|mono|gr[ae]y|colou?r|rgb)'
)


@dataclass(frozen=True)
class Preset:
    """Where a driver publishes, and how to make it align depth to colour."""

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


def choose_topics(
    images: Mapping[str, Message],
    info_topics: Collection[str],
    color: str | None = None,
    depth: str | None = None,
    needs_color: bool = True,
) -> dict[str, str]:
    """Topics by input, given one message of each image topic and any that the user named."""
    for wanted in (color, depth):
        if wanted and wanted not in images:
            raise BadData(f'there are no images on {wanted}, only on {", ".join(images) or "none"}')
    one_channel = {
        t: _content(t) for t, image in images.items() if encoding_of(image) in DEPTH_ENCODINGS
    }
    depths = [
        topic for topic, content in one_channel.items() if content != 'picture' and topic != color
    ]
    # One whose name doesn't tell is a picture only beside another that is depth.
    pictures = ('picture', '') if depth or 'depth' in one_channel.values() else ('picture',)
    colors = [t for t in images if one_channel.get(t, 'picture') in pictures and t != depth]
    if not (color or colors or (depths and not needs_color)):
        advice = '. From depth alone, the node finds only meshes without colours' * bool(depths)
        raise BadData(
            f'there is no colour image; the image topics are: {", ".join(images) or "none"}{advice}'
        )

    # These two are sort keys: the topic with the lowest is preferred.
    def unsuitability(topic: str) -> tuple[bool, ...]:
        image, encoding = images[topic], encoding_of(images[topic])
        return (
            not is_compressed(image) and encoding not in (*COLOR_ENCODINGS, *DEPTH_ENCODINGS),
            any(word in topic.lower() for word in LOOKALIKES),
            encoding in ('mono8', '8UC1'),
        )

    def tie_break(topic: str) -> tuple[bool, bool, str]:
        known = any(topic in (preset.color, preset.depth) for preset in PRESETS.values())
        return is_compressed(images[topic]), not known, topic

    def depth_for(of: str) -> str | None:
        return depth or min(
            (topic for topic in depths if topic != of and not any(unsuitability(topic))),
            key=lambda topic: (
                not aligned(of, topic),
                -_shared_folders(of, topic),
                tie_break(topic),
            ),
            default=None,
        )

    def aligned(one: str, other: str | None) -> bool:
        return bool(one and other and images[one].header.frame_id == images[other].header.frame_id)

    color = color or min(
        colors,
        key=lambda topic: (
            topic in one_channel,
            unsuitability(topic),
            not aligned(topic, depth_for(topic)),
            '/rgb_to_depth/' in topic,
            tie_break(topic),
        ),
        default='',
    )
    chosen = {'color/image': color} if color else {}
    if found := depth_for(color) or ('' if color else depths[0]):
        chosen['depth/image'] = found
    for name, topic in list(chosen.items()):
        if info := _info_for(topic, info_topics):
            chosen[name.replace('image', 'camera_info')] = info
    return chosen


def base_topic(topic: str) -> str:
    """Without its image_transport suffix."""
    return topic.removesuffix('/compressedDepth').removesuffix('/compressed')


def info_topic(image_topic: str) -> str:
    return f'{image_topic.rpartition("/")[0]}/camera_info'


def _content(topic: str) -> str:
    """'depth', 'picture', or empty if the name doesn't tell."""
    name = re.sub(r'_to_[a-z]+', '', base_topic(topic).lower())  # as in aligned_depth_to_color
    words = [*CONTENT.finditer(name)]
    return '' if not words else 'depth' if words[-1]['depth'] else 'picture'


def _shared_folders(topic: str, other: str) -> int:
    """How many folders the two have in common."""
    return len(set(PurePosixPath(topic).parents) & set(PurePosixPath(other).parents))


def _info_for(topic: str, info_topics: Collection[str]) -> str | None:
    """The CameraInfo beside the image; in a RealSense Viewer bag, the one in its `info` folder."""
    folder = base_topic(topic).rpartition('/')[0]
    candidates = (f'{folder}/camera_info', f'{folder.removesuffix("/image")}/info/camera_info')
    return next((candidate for candidate in candidates if candidate in info_topics), None)
