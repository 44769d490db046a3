"""The doctor, the demo and the soak, run as a user runs them."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ament_index_python import get_package_prefix
from PIL import Image

from support import wire
from support.bags import FIXTURES
from support.live import now, streaming
from support.pictures import make_frame
from tools.demo.shots import labelled_shots
from tools.demo.table import MOUNT
from tools.harness.player import Player
from tools.soak.__main__ import WORK
from triathlon_ros.camera.doctor import draw_depth_edges
from triathlon_ros.camera.topics import PRESETS
from triathlon_ros.ros.node.robot_frames import has_tf2

FRAME = make_frame()
EXAMPLES = Path(__file__).resolve().parents[2] / 'examples'
IN_THE_BASE = r'((?:-?\d\.\d+ ){3})in base_link'
LAUNCH = 'ros2 launch triathlon_ros triathlon.launch.py'


def run(module, *words, **environment):
    command = [sys.executable, '-m', module, *map(str, words)]
    options = {'capture_output': True, 'text': True, 'timeout': 300}
    return subprocess.run(command, env=os.environ | environment, **options)


def doctor(node, topics, messages, *words):
    with Player(node, '', topics) as player, streaming(player, messages, period=0.2):
        return run('triathlon_ros.cli', 'doctor', '--seconds', 2, *words)


def test_the_doctor_knows_a_healthy_driver(node, tmp_path):
    topics, words = PRESETS['zed'].topics(), ('--save-edges', tmp_path / 'edges.png')
    result = doctor(node, topics, lambda: wire.camera(now(FRAME), 'bgra8', '32FC1'), *words)
    with Image.open(tmp_path / 'edges.png') as picture:
        assert np.array_equal(picture, draw_depth_edges(FRAME.color, FRAME.depth))
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, f'{LAUNCH} camera:=zed')


def test_the_doctor_names_the_option_for_an_unaligned_realsense(node):
    def unaligned():
        messages = wire.camera(now(FRAME))
        return messages | {'depth/image': wire.depth_message(replace(now(FRAME), frame_id='ir'))}

    preset = replace(PRESETS['realsense'], depth='/camera/camera/depth/image_rect_raw')
    result = doctor(node, preset.topics(), unaligned)
    assert result.returncode == 1 and 'align_depth.enable:=true' in result.stdout
    assert result.stdout.splitlines()[-1] == f'{LAUNCH} camera:=realsense'


def test_the_doctor_mends_the_skew_of_an_unknown_camera(node):
    topics = {
        'color/image': '/eye/rgb',
        'color/camera_info': '/eye/camera_info',
        'depth/image': '/eye/z',
    }
    result = doctor(node, topics, lambda: wire.camera(now(FRAME), depth_delay=7 * 10**7))
    assert '+0.070 s' in result.stdout
    expected = f'{LAUNCH} color_topic:=/eye/rgb depth_topic:=/eye/z max_skew:=0.09'
    assert result.stdout.splitlines()[-1] == expected


def test_the_doctor_without_a_camera_and_with_an_onnxruntime_that_aborts(tmp_path):
    (tmp_path / 'onnxruntime.py').write_text('import os; os.abort()')
    path = os.pathsep.join([str(tmp_path), *sys.path])
    result = run('triathlon_ros.cli', 'doctor', '--seconds', 0.5, PYTHONPATH=path)
    assert result.returncode == 1 and 'ROS_DOMAIN_ID' in result.stdout
    assert 'PROBLEM: importing onnxruntime ends Python (Aborted)' in result.stdout


@pytest.mark.parametrize(
    ('program', 'missing', 'remedy'),
    [
        ('triathlon', 'msgspec', 'pip install -r '),
        ('triathlon_node', 'cv2', 'pip install -r '),
        ('triathlon_node', 'onnxruntime', 'pip install -r '),
        ('triathlon_node', 'rclpy', 'setup.bash'),
    ],
)
def test_a_python_that_lacks_a_requirement_is_named(tmp_path, program, missing, remedy):
    (tmp_path / f'{missing}.py').write_text('raise ImportError(f"no {__name__}", name=__name__)')
    script = Path(get_package_prefix('triathlon_ros')) / 'lib/triathlon_ros' / program
    environment = os.environ | {'PYTHONPATH': os.pathsep.join([str(tmp_path), *sys.path])}
    words = (
        ['--ros-args', '-p', 'device:=cpu'] if program == 'triathlon_node' else ['inspect', 'pose']
    )
    result = subprocess.run(
        [sys.executable, script, *words],
        env=environment,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 1 and 'Traceback' not in result.stderr
    assert all(part in result.stderr for part in (sys.executable, missing, remedy))


def demo(tmp_path, *words, data=''):
    out = '--out', tmp_path / 'demo.png', '--tree', EXAMPLES / 'fetch.py'
    result = run('tools.demo', *words, *out, TRIATHLON_DATA=str(data))
    assert result.returncode == 0 and 'FRAME' not in result.stdout, result.stderr
    with Image.open(tmp_path / 'demo.png') as picture:
        assert picture.width >= 480
    return result.stdout


def test_the_demo_finds_the_boat_only_where_it_is_and_the_tree_gets_its_pose(tmp_path):
    pytest.importorskip('embreex')
    said = demo(tmp_path)
    assert re.findall(r'boats +\d+ ms +(\w+)', said) == ['0', 'tugboat', 'tugboat']
    (things,), (obstacles,) = (re.findall(rf'-- (\d+) {w}', said) for w in ('things', 'boxes'))
    assert 5 <= int(obstacles) < min(int(things), 8)
    found, truth = (np.array(each.split(), float) for each in re.findall(IN_THE_BASE, said))
    assert np.linalg.norm(found - truth) < 0.01
    # Without tf2 the tree is answered in the camera's frame, and must get that place.
    (place, frame), *_ = re.findall(r'get the pose \[o\] -- (.*) in (\w+)', said)
    place = np.array(place.split(), float)
    assert np.linalg.norm((place if has_tf2() else MOUNT(place)) - truth) < 0.01
    assert frame == ('base_link' if has_tf2() else 'camera')


def test_the_demo_s_real_frames_have_their_truth(data):
    room, table, desk = labelled_shots(data)
    assert room.questions[0].truth.label and table.frame.depth is not None
    assert all(question.truth.rotation is not None for question in desk.questions)


def test_the_demo_plays_a_bag(tmp_path):
    assert 'stamp 1700000000.300' in demo(tmp_path, FIXTURES / 'discs')


def test_a_short_soak_finds_no_fault():
    """Too short to judge memory by, and other tests share the cores, so times aren't judged."""
    report = json.loads(run('tools.soak', '--minutes', 0.3).stdout)
    assert not [name for name, count in report['faults'].items() if count and ' over ' not in name]
    outages = {'camera freezes', 'losses of depth', 'camera restarts'}
    assert report.keys() >= {*outages, *WORK, 'task swaps'}
