from collections import deque
from dataclasses import replace

import numpy as np
import pytest

from support import wire
from support.pictures import make_frame
from triathlon_ros.camera.doctor import GREEN, LAUNCH, Heard, diagnose, draw_depth_edges
from triathlon_ros.camera.feed import FeedSettings
from triathlon_ros.camera.pairing import Arrival
from triathlon_ros.camera.topics import PRESETS, choose_topics

FRAME = make_frame()
COLOR, DEPTH = wire.color_message(FRAME), wire.depth_message(FRAME)


def doctor(color_topic, depth_topic, depth):
    images = {color_topic: COLOR, depth_topic: depth}
    heard = Heard(
        {topic: deque([Arrival(image, 0, 0)] if image else []) for topic, image in images.items()},
        {
            f'{color_topic.rpartition("/")[0]}/camera_info': [
                Arrival(wire.info_message(FRAME), 0, 0)
            ]
        },
    )
    return diagnose(heard, choose_topics(heard.last_images(), heard.infos), FeedSettings(), None)


@pytest.mark.parametrize('name', PRESETS)
def test_each_preset_is_recognised(name):
    for variant in PRESETS[name].variants():
        diagnosis = doctor(variant.color, variant.depth, DEPTH)
        assert diagnosis.healthy and diagnosis.launch_line == f'{LAUNCH} camera:={name}'


@pytest.mark.parametrize(
    ('name', 'namespace', 'color', 'depth'),
    [
        ('realsense', '', '/camera/camera/color/image_rect_raw', '/camera/camera/aligned_'),
        ('realsense', '/front', '/front/camera/camera/color/image_raw', '/front/camera/camera/al'),
        ('realsense', 'front', '/front/camera/color/image_raw', '/front/camera/aligned_'),
        ('realsense', '/r1/d435/', '/r1/d435/color/image_raw', '/r1/d435/aligned_'),
        ('zed', 'front', '/front/zed/rgb/color/rect/image', '/front/zed/depth/'),
        ('zed', 'front', '/front/zed_node/rgb/image_rect_color', '/front/zed_node/depth/'),
        ('orbbec', 'front', '/front/color/image_raw', '/front/depth/'),
        ('oak', '', '/oak/rgb/image_raw', '/oak/stereo/'),
        ('oak', 'front', 'front/oak/rgb/image_rect', 'front/oak/stereo/'),
        ('azure_kinect', '/front', '/front/rgb/image_raw', '/front/depth_to_rgb/'),
    ],
)
def test_a_preset_covers_its_drivers_models_and_namespaces(name, namespace, color, depth):
    depths = {variant.color: variant.depth for variant in PRESETS[name].variants(namespace)}
    assert depths[color].startswith(depth)
    assert all(namespace.strip('/') in topic for topic in depths)


def test_depths_edges_show_a_shift_of_a_few_pixels():
    color, depth = np.zeros((40, 60, 3), np.uint8), np.full((20, 30), 2, np.float32)
    color[:, 30:], depth[:, 17:], depth[5:9, 2:6] = 200, 1, 0
    depth[10:, 14:17] = 0  # The near thing's shadow.
    _, columns = np.nonzero((draw_depth_edges(color, depth) == GREEN).all(axis=2))
    assert set(columns) == {34} and len(columns) == 40


def test_a_renamed_realsense_is_sent_to_its_aligned_topic():
    unaligned = wire.depth_message(replace(FRAME, frame_id='ir'))
    diagnosis = doctor('/r1/color/image_raw', '/r1/depth/image_rect_raw', unaligned)
    assert diagnosis.launch_line.endswith('depth_topic:=/r1/aligned_depth_to_color/image_raw')


@pytest.mark.parametrize(
    ('depth', 'cause'), [(None, 'no image has come'), (replace(DEPTH, encoding='16SC1'), '16SC1')]
)
def test_unusable_depth_is_still_taken_for_depth(depth, cause):
    diagnosis = doctor('/eye/rgb', '/eye/depth', depth)
    assert cause in diagnosis.findings[-1]
    assert diagnosis.launch_line == f'{LAUNCH} color_topic:=/eye/rgb depth_topic:=/eye/depth'
