import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.pictures import make_frame
from triathlon_ros import Box, Frame, Intrinsics
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.checks import Picture
from triathlon_ros.frames.crop import OUTSIDE_COLOR, crop_color, crop_depth
from triathlon_ros.frames.inputs import DEPTH_ENCODINGS, InputSpec, fill_holes

COLOR = np.zeros((48, 64, 3), np.uint8)


@pytest.mark.parametrize(
    ('arguments', 'cause'),
    [
        ((COLOR.astype(float),), 'uint8'),
        ((COLOR[..., :2],), 'shape'),
        ((None,), 'needs depth'),
        ((COLOR[:0],), 'impossible size'),
        ((COLOR, np.ones((48, 64), np.uint16)), 'metres'),
        ((COLOR, np.ones((36, 64))), 'same view'),
    ],
)
def test_a_frame_refuses_arrays_that_it_would_misread(arguments, cause):
    with pytest.raises(BadInput, match=cause):
        Frame(*arguments)


def test_every_kind_of_missing_depth_becomes_zero():
    depth = np.resize([np.nan, np.inf, -np.inf, -1, 0, 2], (48, 64))
    assert Frame(COLOR, depth).depth[0, :6].tolist() == [0, 0, 0, 0, 0, 2]


@pytest.mark.parametrize('fx', [0, -1, np.nan, np.inf])
def test_unusable_intrinsics_are_refused(fx):
    with pytest.raises(BadInput, match='intrinsics'):
        Intrinsics(fx, 500, 320, 240)


@pytest.mark.parametrize(
    'box', [Box(60, 0, 5, 5), Box(-1, 0, 5, 5), Box(0, 0, 0, 5), Box(np.nan, 0, 5, 5)]
)
def test_a_box_must_lie_in_the_image(box):
    with pytest.raises(BadInput, match='the box'):
        Frame(COLOR).checked_box(box)


def test_a_crop_keeps_its_place_when_it_reaches_past_the_image():
    frame = make_frame()
    crop = crop_color(frame, Box(-10, 100, 40, 40), (40, 40))
    np.testing.assert_array_equal(crop[:20, 10:], frame.color[100:, :30])
    assert (crop[20:] == OUTSIDE_COLOR).all()
    assert (crop[:, :10] == OUTSIDE_COLOR).all()


def test_depth_at_another_resolution_gives_the_same_crop():
    frame, box = make_frame(), Box(20, 30, 64, 64)
    doubled = Frame(frame.color, frame.depth.repeat(2, 0).repeat(2, 1))
    np.testing.assert_allclose(
        crop_depth(doubled, box, (32, 32)), crop_depth(frame, box, (32, 32)), rtol=1e-5
    )


def test_holes_do_not_pull_their_neighbours_nearer():
    depth = np.where(np.random.default_rng(0).random((48, 64)) < 0.6, 0, 2.0)
    frame = Frame(COLOR, depth)
    np.testing.assert_allclose(fill_holes(crop_depth(frame, frame.whole, (40, 33))), 2, rtol=1e-4)


@given(
    x=st.integers(0, 159),
    y=st.integers(0, 119),
    width=st.integers(1, 160),
    height=st.integers(1, 120),
    encoding=st.sampled_from(['color', *DEPTH_ENCODINGS]),
    crop=st.sampled_from(['square', 'stretch']),
)
def test_any_box_gives_a_picture_in_range(x, y, width, height, encoding, crop):
    box = Box(x, y, width, height).clipped(160, 120)
    picture = InputSpec((48, 32), encoding, crop, context=1.5).picture(make_frame(), box)
    assert picture.shape == (32, 48, 3)
    assert picture.min() >= -1e-5 and picture.max() <= 1 + 1e-5


def test_a_covered_lens_is_blank_and_a_dim_room_is_not():
    rng = np.random.default_rng(0)
    glow = cv2.resize(rng.uniform(0, 120, (2, 3, 3)), (640, 480), interpolation=cv2.INTER_CUBIC)
    for level in (0, 255, glow):
        noisy = level + rng.normal(0, 8, (480, 640, 3))
        assert Picture(Frame(np.clip(noisy, 0, 255).astype(np.uint8))).is_blank
    assert not Picture(Frame(make_frame().color // 5)).is_blank
