from collections import deque
from dataclasses import replace

import pytest

from support import wire
from support.pictures import make_frame
from triathlon_ros.camera.diagnosis import LAUNCH, Heard, diagnose
from triathlon_ros.camera.feed import FeedSettings
from triathlon_ros.camera.presets import PRESETS
from triathlon_ros.camera.survey import choose_topics
from triathlon_ros.frames.pairing import Arrival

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
    diagnosis = doctor(PRESETS[name].color, PRESETS[name].depth, DEPTH)
    assert diagnosis.healthy and diagnosis.launch_line == f'{LAUNCH} camera:={name}'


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
