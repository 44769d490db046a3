import json
from dataclasses import replace

import pytest

from support import wire
from support.bags import FIXTURES, disc_frames, write_bag
from support.pictures import make_frame
from support.tasks import scores
from triathlon_ros import Toolbox
from triathlon_ros.camera.topics import PRESETS, choose_topics


@pytest.fixture
def replay(cli, small_tasks):
    def run(bag, *words):
        task = small_tasks / 'scene.safetensors'
        code, out, _ = cli('replay', bag, '--tasks', task, '--device', 'cpu', *words)
        return code, [json.loads(line) for line in out.splitlines()]

    return run


@pytest.fixture(scope='module')
def expected(small_tasks):
    toolbox = Toolbox(small_tasks / 'scene.safetensors', 'cpu')
    return [scores(toolbox.classify_scene(frame)) for frame in disc_frames()]


def test_the_committed_bag(replay, expected):
    code, lines = replay(FIXTURES / 'discs')
    assert code == 0 and [line['stamp']['nanosec'] // 10**8 for line in lines] == [0, 1, 2, 3]
    assert [scores(line) for line in lines] == [pytest.approx(each, abs=0.02) for each in expected]


@pytest.mark.parametrize('storage', ['mcap', 'sqlite3'])
def test_a_compressed_bag_that_loops(replay, expected, tmp_path, storage):
    lap = [wire.camera(frame, 'png', '16UC1 rvl') for frame in disc_frames()]
    _, lines = replay(write_bag(tmp_path / 'bag', lap * 2, storage))
    assert [scores(line) for line in lines] == expected * 2


def test_a_bad_frame_costs_one_line(replay, tmp_path):
    moments = [wire.camera(frame) for frame in disc_frames()]
    moments[1]['color/image'] = replace(moments[1]['color/image'], step=1)
    del moments[2]['depth/image']
    _, lines = replay(write_bag(tmp_path / 'bag', moments))
    assert [line['status'] for line in lines] == ['OK', 'BAD_FRAME', 'NO_FRAME', 'OK']


def test_a_real_ros_1_bag_needs_a_wider_skew_and_registration(replay, data):
    bag = data / 'recordings/realsense_d435.bag'
    code, [line] = replay(bag)
    assert code == 1 and '+0.102 s' in line['message']
    assert 'not aligned' in replay(bag, '--max-skew', 0.15)[1][0]['message']
    code, [line] = replay(bag, '--max-skew', 0.15, '--depth-to-color', '0.0143,0,0,0,0,0,1')
    assert (code, line['status'], line['modality']) == (0, 'OK', 'rgbd')


@pytest.mark.parametrize('camera', PRESETS)
def test_a_driver_s_topics_are_found_among_lookalikes(camera):
    frame, topics = make_frame(size=(16, 12)), PRESETS[camera].topics()
    other = replace(frame, frame_id='ir')
    images = {
        '/a/infra1/image_rect_raw': wire.color_message(other, 'mono8'),
        '/a/depth/image_rect_raw': wire.depth_message(other),
        '/a/confidence/confidence_map': wire.depth_message(frame, '32FC1'),
        '/rgb_to_depth/image_raw': wire.color_message(other),
        topics['color/image'] + '/compressed': wire.color_message(frame, 'jpeg'),
        topics['color/image']: wire.color_message(frame),
        topics['depth/image']: wire.depth_message(frame),
    }
    infos = [topics['color/camera_info'], topics['depth/camera_info'], '/a/depth/camera_info']
    assert choose_topics(images, infos) == topics
