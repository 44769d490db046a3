import struct
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from support import wire
from support.pictures import make_frame
from triathlon_ros import Frame
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.decoding import COLOR_ENCODINGS, decode_color, decode_depth, decode_rvl
from triathlon_ros.frames.intrinsics import intrinsics_for

FRAME = make_frame()
LAYOUTS = [{}, {'padding': 5}, {'padding': 2, 'big_endian': True}]
BAD = {name: case for name, case in wire.bad_images(FRAME).items() if case[2] != 'valid'}


def depth_of(message):
    return Frame(FRAME.color, decode_depth(message)).depth


@pytest.mark.parametrize('layout', LAYOUTS)
@pytest.mark.parametrize('form', wire.EXACT_COLORS + wire.LOSSY_COLORS)
def test_colour_is_the_same_however_it_arrives(form, layout):
    error = np.abs(decode_color(wire.color_message(FRAME, form, **layout)) - 1.0 * FRAME.color)
    assert error.mean() <= (0 if form in wire.EXACT_COLORS else 2)


def test_grey_fills_all_three_channels():
    decoded = decode_color(wire.color_message(FRAME, 'mono8'))
    np.testing.assert_array_equal(decoded, FRAME.color[..., [1, 1, 1]])


def test_a_compressed_mosaic_is_still_demosaiced():
    raw = wire.color_message(FRAME, 'bayer_grbg8')
    packed = wire.packed(wire.png(raw.data.reshape(120, 160)), 'bayer_grbg8; png compressed ')
    np.testing.assert_array_equal(decode_color(packed), decode_color(raw))


@pytest.mark.parametrize('layout', LAYOUTS)
@pytest.mark.parametrize('form', wire.EXACT_DEPTHS + wire.LOSSY_DEPTHS)
def test_depth_is_the_same_however_it_arrives(form, layout):
    tolerance = 0 if form in wire.EXACT_DEPTHS else 5e-4
    decoded = depth_of(wire.depth_message(FRAME, form, **layout))
    np.testing.assert_allclose(decoded, FRAME.depth, rtol=tolerance)


@pytest.mark.parametrize('name', BAD)
def test_a_bad_image_is_refused_with_its_cause(name):
    stream, message, cause = BAD[name]
    with pytest.raises(BadInput, match=cause):
        (decode_color if stream == 'color/image' else decode_depth)(message)


def test_rvl_worked_out_by_hand():
    # 1 zero, 2 readings; +5 is 10, the nibbles A 1; -2 is 3; then 1 zero and no readings.
    data = struct.pack('<III', 4, 1, 0x12A13100)
    assert decode_rvl(data).tolist() == [[0, 5, 3, 0]]


@given(arrays(np.uint16, array_shapes(min_dims=2, max_dims=2, max_side=12)))
def test_rvl_round_trip(values):
    np.testing.assert_array_equal(decode_rvl(wire.rvl(values)), values)


@given(
    encoding=st.sampled_from([*COLOR_ENCODINGS, '16UC1', '32FC1', '']),
    size=st.tuples(st.integers(0, 5), st.integers(0, 5)),
    step=st.integers(0, 24),
    surplus=st.sampled_from([0, 0, 0, -1, 1]),
)
def test_any_raw_layout_is_decoded_to_its_size_or_refused(encoding, size, step, surplus):
    data = np.ones(max(step * size[0] + surplus, 0), np.uint8)
    message = wire.Image(wire.header(), *size, encoding, 0, step, data)
    for decode in (decode_color, decode_depth):
        try:
            assert decode(message).shape[:2] == size
        except BadInput as error:
            assert str(error).startswith(('colour: ', 'depth: '))


@pytest.mark.parametrize('form', ['png', 'jpeg', '16UC1 png', '32FC1 png', '16UC1 rvl'])
@given(
    damage=st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), max_size=4),
    cut=st.booleans(),
)
def test_a_damaged_stream_is_decoded_or_refused(form, damage, cut):
    small, is_depth = make_frame(size=(16, 12)), ' ' in form
    message = (wire.depth_message if is_depth else wire.color_message)(small, form)
    data = message.data.copy()
    for place, value in damage:
        data[int(place * len(data))] = value
    message = replace(message, data=data[: len(data) * 2 // 3] if cut else data)
    try:
        decoded = (decode_depth if is_depth else decode_color)(message)
    except BadInput:
        assert cut or damage
    else:
        assert decoded.dtype == (np.float32 if is_depth else np.uint8)
        assert not cut or damage


def test_intrinsics_follow_the_image_s_resolution_and_window():
    info = wire.info_message(FRAME)
    half = intrinsics_for(info, (80, 60))
    assert (half.fx, half.cx, half.cy) == (64, 39.5, 29.5)
    windowed = intrinsics_for(replace(info, roi=wire.Roi(20, 10, 50, 50, False)), (50, 50))
    assert (windowed.fx, windowed.cx, windowed.cy) == (128, 59.5, 49.5)
    with pytest.raises(BadInput, match='is for 160x120'):
        intrinsics_for(info, (160, 90))
