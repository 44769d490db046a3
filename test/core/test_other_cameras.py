"""Cameras whose picture is a deep intensity image, and cameras that have none."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

pytest.importorskip('embreex')

from support import wire
from support.bags import START, write_bag
from support.pictures import make_frame, millimetres
from support.scenes import LENS, RED, as_models, can, on_table
from triathlon_ros import Frame, Question, Toolbox, Tracker
from triathlon_ros.camera.doctor import check_camera
from triathlon_ros.camera.feed import CameraFeed, FeedSettings
from triathlon_ros.camera.topics import choose_topics
from triathlon_ros.cli import main
from triathlon_ros.datasets.meshes import read_models
from triathlon_ros.errors import BadFrame, MissingDepth, NoFrame, StaleFrame
from triathlon_ros.frames.decoding import decode_color
from triathlon_ros.frames.files import read_color
from triathlon_ros.rendering.tugboat import tugboat
from triathlon_ros.tasks.question import Depth, Needs
from triathlon_ros.tasks.task_file import write_task
from triathlon_ros.training.teach_meshes import taught_task

GREY = make_frame(size=(320, 240)).color[..., 1]
COUNTS = np.rint(GREY * (1000 / 255)).astype(np.uint16)
BOAT = on_table(tugboat())
ALONE = Frame(None, BOAT.frame.depth, LENS, START, 'camera')
DEPTH_ONLY, SECOND = Needs(Depth.REQUIRED, intrinsics=True, color=False), 10**9


@pytest.fixture(scope='module')
def task(tmp_path_factory, backbone):
    folder = tmp_path_factory.mktemp('bare')
    tugboat().export(folder / 'boat.stl')
    write_task(taught_task(read_models(folder), backbone.id), file := folder / 'bare.safetensors')
    return file


@pytest.fixture(scope='module')
def toolbox(task, small_tasks):
    return Toolbox([task, small_tasks], 'cpu')


def gain_to(picture, where=...):
    """How much brighter than GREY it is. It must be the same but for that."""
    values, wanted = picture[..., 0][where].astype(float), GREY[where]
    gain = np.median(values / wanted)
    assert (
        np.abs(values - (gain * wanted).clip(max=255)).max() < 2 and np.ptp(picture, 2).max() == 0
    )
    return gain


@pytest.mark.parametrize(
    'message',
    [
        wire.raw(COUNTS, 'mono16'),
        wire.raw(COUNTS * 60, '16UC1', padding=3, big_endian=True),
        wire.raw(GREY / np.float32(255), '32FC1'),
        wire.raw(GREY * np.float32(1e5), '32FC1'),
        wire.packed(wire.png(COUNTS), 'mono16; png compressed '),
        wire.packed(bytes(12) + wire.png(COUNTS), '16UC1; compressedDepth png'),
    ],
)
def test_a_deep_intensity_image_is_the_grey_picture(message):
    assert 1 <= gain_to(decode_color(message)) < 1.3


def test_files_and_arrays_are_read_alike(tmp_path):
    for name, pixels in {'a.png': COUNTS, 'a.tif': COUNTS.astype(np.float32)}.items():
        cv2.imwrite(str(tmp_path / name), pixels)
        np.testing.assert_array_equal(read_color(tmp_path / name), Frame(pixels).color)
        assert 1 <= gain_to(Frame(pixels).color) < 1.3
    assert gain_to(Frame(GREY).color) == 1


@pytest.mark.parametrize('value', [np.nan, np.inf, -5, 4095, 65535, 1e30])
@pytest.mark.parametrize('rows', [1, 15])
def test_hot_pixels_and_reflectors_leave_the_rest_bright(value, rows):
    pixels = COUNTS.astype(np.float32)
    pixels[:rows] = value
    assert 0.55 < gain_to(Frame(pixels).color, np.s_[rows:]) < 1.3


@pytest.mark.parametrize('pixels', [COUNTS * 0, COUNTS * np.nan, COUNTS * 0 + 900])
def test_an_empty_intensity_image_shows_no_detail(toolbox, pixels):
    assert 'no detail' in toolbox.observe(Frame(pixels)).picture.fault


@pytest.mark.parametrize(
    ('picture', 'depth'),
    [
        ('/cam/color/image_raw', '/cam/aligned_depth_to_color/image_raw'),
        ('/depth_camera/intensity', '/depth_camera/depth'),
        ('/camera/ir/image_raw', '/camera/depth/image_raw'),
        ('/phoxi/texture', '/phoxi/depth_map'),
        ('/tof/image_raw', '/tof/distance'),
    ],
)
def test_of_two_deep_topics_the_names_tell_the_picture(picture, depth):
    images = dict.fromkeys([depth, picture], wire.raw(COUNTS, 'mono16'))
    assert choose_topics(images, []) == {'color/image': picture, 'depth/image': depth}


def test_a_bare_mesh_is_found_boxed_and_tracked_in_depth_alone(toolbox):
    (found,) = toolbox.detect_objects(ALONE, 'bare').detections
    (tracked,) = Tracker(toolbox, 'bare').update(ALONE).detections
    asked = (toolbox.ask('bare', ALONE, box) for box in (BOAT.box, None))
    for answer in (found.follow_up, tracked.follow_up, *asked):
        assert answer.recognized and BOAT.error(answer.pose) < 0.003


def test_what_needs_a_picture_says_so(toolbox, backbone, tmp_path):
    toolbox.load(
        replace(taught_task(as_models({'can': can(RED)}, tmp_path), backbone.id), name='red')
    )
    questions = [*map(Question, ('object', 'scene', 'pose', 'red')), Question('red', kind='detect')]
    for outcome in toolbox.answer(ALONE, questions):
        assert isinstance(outcome, BadFrame) and 'needs a picture' in str(outcome)


def depth_messages(frame):
    return {name: each for name, each in wire.camera(frame).items() if name.startswith('depth')}


def test_a_feed_gives_depth_alone_only_once_no_picture_is_to_come():
    feed, messages = CameraFeed(FeedSettings(max_frame_age=5)), wire.camera(BOAT.frame)
    feed.advertised = frozenset(messages)
    for name, message in depth_messages(BOAT.frame).items():
        feed.add(name, message, 0)
    with pytest.raises(NoFrame, match='color/image has a publisher'):
        feed.newest(DEPTH_ONLY, SECOND // 2)
    assert not feed.newest(DEPTH_ONLY, 2 * SECOND).frame().has_color
    check = check_camera(feed, [DEPTH_ONLY, Needs(Depth.UNUSED)], lambda: 2 * SECOND)
    assert check.serves_some and ['needs a picture' in each for each in check.problems] == [True]
    feed.add('color/image', messages['color/image'], 0)
    feed.add('depth/image', messages['depth/image'], 6 * SECOND)
    with pytest.raises(StaleFrame, match='color/image'):
        feed.newest(DEPTH_ONLY, 6 * SECOND)


@pytest.mark.parametrize('has_picture', [False, True])
def test_a_bag_of_either_camera_gives_the_pose(task, tmp_path, capsys, has_picture):
    moments = [depth_messages(replace(ALONE, stamp=START + n * 10**8)) for n in range(2)]
    for each in moments * has_picture:
        counts = BOAT.frame.color[..., 1] * np.uint16(4)
        each['color/image'] = wire.raw(counts, 'mono16', each['depth/image'].header)
        each['color/camera_info'] = each['depth/camera_info']
    bag = write_bag(tmp_path / 'bag', moments)
    assert main(['replay', str(bag), '--tasks', str(task), 'object', '--find']) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    for line in lines[::2]:
        (found,) = line['detections']
        assert found['follow_up']['origin'] == pytest.approx(BOAT.origin, abs=0.003)
    assert len(lines) == 4 and (lines[1]['status'] == 'NO_FRAME') != has_picture


def test_predict_needs_no_image_for_a_bare_mesh(task, tmp_path, capsys):
    cv2.imwrite(depth := str(tmp_path / 'depth.png'), millimetres(ALONE))
    options = ['--depth', depth, '--intrinsics', '420,420,199.5,149.5', '--json']
    assert not main(['predict', str(task), *options, '--draw', str(tmp_path / 'drawn.png')])
    origin = json.loads(capsys.readouterr().out)['origin']
    assert origin == pytest.approx(BOAT.origin, abs=0.003)
    for image in ([], [depth]):
        assert main(['predict', 'object', *options, *image])
        assert 'needs a picture' in capsys.readouterr().err


def test_a_tracker_drops_frozen_depth_once_the_picture_moves_on(toolbox):
    tracker, other = Tracker(toolbox, 'bare'), make_frame(3, BOAT.frame.size).color
    for step in range(1, 4):
        assert tracker.update(replace(BOAT.frame, stamp=step * SECOND // 30)).detections
    with pytest.raises(MissingDepth, match='another scene'):
        tracker.update(replace(BOAT.frame, color=other, stamp=4 * SECOND // 30))
