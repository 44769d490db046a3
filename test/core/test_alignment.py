from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support import wire
from support.pictures import make_frame
from triathlon_ros import Frame, Intrinsics
from triathlon_ros.camera.bag import CameraBag
from triathlon_ros.camera.capture import Capture, Rig
from triathlon_ros.camera.feed import CameraFeed, FeedSettings
from triathlon_ros.camera.topics import GENERIC
from triathlon_ros.errors import BadFrame, BadInput
from triathlon_ros.tasks.question import Depth, Needs

FRAME = make_frame()
BOTH = Needs(Depth.REQUIRED)
IDENTITY = Rig.from_values([0, 0, 0, 0, 0, 0, 1])


def capture(depth_frame, color_frame=FRAME, **changes):
    messages = wire.color_message(color_frame), wire.depth_message(depth_frame)
    infos = wire.info_message(color_frame), wire.info_message(depth_frame)
    return replace(Capture(*messages, *infos), **changes)


def ball_depth(intrinsics, center, size=(160, 120), radius=0.15):
    """A ball before nothing, by ray casting."""
    u, v = np.meshgrid(np.arange(size[0]), np.arange(size[1]))
    rays = np.dstack([u, v, np.ones_like(u)]) @ np.linalg.inv(intrinsics.matrix()).T
    a, b = (rays**2).sum(axis=2), rays @ center
    discriminant = b**2 - a * (center @ center - radius**2)
    return np.where(discriminant > 0, (b - np.sqrt(np.abs(discriminant))) / a, 0)


def test_aligned_depth_may_have_another_resolution():
    half = make_frame(size=(80, 60))
    np.testing.assert_array_equal(capture(half).complete_frame(BOTH).depth, half.depth)


@pytest.mark.parametrize(
    ('depth_frame', 'cause'),
    [
        (replace(FRAME, frame_id='depth_optical'), 'depth_optical'),
        (replace(FRAME, intrinsics=replace(FRAME.intrinsics, fx=90)), 'intrinsics differ'),
        (make_frame(size=(160, 90)), '160x90'),
    ],
)
def test_unaligned_depth_is_refused_with_the_driver_s_option(depth_frame, cause):
    with pytest.raises(BadFrame, match=f'{cause}.*align_depth.enable'):
        capture(depth_frame).complete_frame(BOTH)
    assert capture(depth_frame).complete_frame(Needs(Depth.OPTIONAL)).depth is None


@pytest.mark.parametrize('name', ['color_info', 'depth_info'])
def test_a_useless_camera_info_proves_nothing(name):
    with pytest.raises(BadFrame, match=r"alignment can't be checked.*intrinsics"):
        capture(FRAME, **{name: wire.info_message(FRAME, [0] * 9)}).complete_frame(BOTH)


def test_an_image_without_a_frame_id_has_its_camera_info_s():
    info = wire.info_message(replace(FRAME, frame_id='depth_optical'))
    with pytest.raises(BadFrame, match='depth_optical'):
        capture(replace(FRAME, frame_id=''), depth_info=info).complete_frame(BOTH)


def newest(messages, needs, topics, **settings):
    feed = CameraFeed(FeedSettings(topics=GENERIC.topics() | topics, **settings))
    for name, message in messages.items():
        feed.add(name, message, 0)
    return feed.newest(needs, 0).complete_frame(needs)


def test_one_camera_info_for_both_images_cannot_register_depth():
    topics = {'depth/camera_info': 'color/camera_info'}
    with pytest.raises(BadFrame, match='topic of its own'):
        newest(wire.camera(FRAME), BOTH, topics, rig=IDENTITY)


@pytest.mark.parametrize(('topic', 'fx'), [('/eye/image_rect', 99), ('/direct/image_raw', 128)])
def test_a_rectified_image_has_the_projection_matrix_s_intrinsics(topic, fx):
    messages = wire.camera(FRAME)
    messages['color/camera_info'].p[:] = [99, 0, 80, 0, 0, 99, 60, 0, 0, 0, 1, 0]
    frame = newest(messages, Needs(Depth.UNUSED, intrinsics=True), {'color/image': topic})
    assert frame.intrinsics.fx == fx


def test_registration_puts_a_ball_where_the_colour_camera_sees_it():
    turn, shift = Rotation.from_euler('yz', [4, 3], degrees=True), np.array([0.08, -0.02, 0.01])
    center, intrinsics = np.array([0.1, 0.05, 0.9]), Intrinsics(140, 140, 75, 62)
    seen = Frame(
        FRAME.color, ball_depth(intrinsics, turn.inv().apply(center - shift)), intrinsics, 0, 'ir'
    )
    rig = Rig.from_values([*shift, *turn.as_quat()])
    registered = capture(seen, rig=rig).complete_frame(BOTH).depth
    truth = ball_depth(FRAME.intrinsics, center)
    both = (registered > 0) & (truth > 0)
    assert both.sum() / ((registered > 0) | (truth > 0)).sum() > 0.9
    assert np.median(np.abs(registered - truth)[both]) < 0.004


def test_registration_needs_both_camera_infos():
    with pytest.raises(BadFrame, match='CameraInfo'):
        capture(FRAME, rig=IDENTITY, depth_info=None).complete_frame(BOTH)


def test_depth_that_is_proven_aligned_is_not_moved_again():
    rig = Rig.from_values([0.1, 0, 0, 0, 0, 0, 1])
    np.testing.assert_array_equal(capture(FRAME, rig=rig).complete_frame(BOTH).depth, FRAME.depth)


@pytest.mark.parametrize('values', [[0, 0, 0], [15, 0, 0, 0, 0, 0, 1], [0] * 7, [np.nan] * 7])
def test_an_implausible_transform_is_refused(values):
    with pytest.raises(BadInput, match='depth_to_color'):
        Rig.from_values(values)


def test_a_real_d435_is_refused_until_it_is_registered(data):
    bag = CameraBag(data / 'recordings/realsense_d435.bag')
    last = {name: message for name, _, message in bag.messages()}
    infos = last['color/camera_info'], last['depth/camera_info']
    real = Capture(bag.first_images['color/image'], bag.first_images['depth/image'], *infos)
    with pytest.raises(BadFrame, match='not aligned'):
        real.complete_frame(BOTH)

    def color_change_at_depth_edges(depth):
        grey = cv2.cvtColor(frame.color, cv2.COLOR_RGB2GRAY)
        change = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((7, 7)))
        depth = cv2.resize(depth, frame.size, interpolation=cv2.INTER_NEAREST)
        nearest = cv2.erode(np.where(depth > 0, depth, np.float32(99)), np.ones((7, 7)))
        return change[depth > 1.1 * nearest].mean()

    rig = Rig.from_values([0.01431, 0.0006, 0.00061, -0.00005, 0.00646, 0.00515, 0.99997])
    frame = replace(real, rig=rig).complete_frame(BOTH)
    unregistered = replace(real, depth_info=None).complete_frame(BOTH).depth
    assert color_change_at_depth_edges(frame.depth) > 1.2 * color_change_at_depth_edges(
        unregistered
    )
