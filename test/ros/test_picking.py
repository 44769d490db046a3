"""A thing is scanned in over ROS, and the example's planner picks with the public client."""

import time

import numpy as np
import pytest

pytest.importorskip('mujoco')

from examples.picking_cell import cell
from examples.picking_cell.job import cleared
from support.live import Robot
from support.scenes import on_table
from tools.harness.camera import Camera
from triathlon_ros.errors import BadInput
from triathlon_ros.rendering.tugboat import tugboat
from triathlon_ros.ros.client import TriathlonClient


@pytest.fixture(scope='module')
def eyes(node, tmp_path_factory):
    folder = tmp_path_factory.mktemp('cell')
    robot = Robot(node, tasks='tabletop', task_folders=[folder], frame_timeout=10)
    with robot, TriathlonClient(node, f'{robot.namespace}/triathlon', 60) as client:
        yield robot, client, folder


def test_the_command_scans_what_the_camera_sees(eyes, cli):
    robot, client, _ = eyes
    words = '--node', f'{robot.namespace}/triathlon', '--label', 'boat', '--kind', 'pose'
    seen = on_table(tugboat())
    with robot.player() as player:
        player.wait_for_listener()
        with Camera(player, seen.frame).running(5):
            code, out, _ = cli('teach', *words, '--views', 1)
    assert code == 0 and "'boat' of the task 'scans' has 1 view" in out
    assert client.teach('scans', 'boat', frame=on_table(tugboat(), 1.1).frame).views == 2
    scans = client.tasks['scans']
    assert (scans.taught_labels, [*scans.taught_views]) == (['boat'], [2])

    (found,) = client.detect_objects(task='scans', masks=True, frame=seen.frame).detections
    pose, shape = found.follow_up.pose.matrix, client.get_model('scans', 'boat')
    placed = shape.points @ pose[:3, :3].T + pose[:3, 3]
    gaps = np.linalg.norm(found.points[:, None] - placed, axis=2).min(axis=1)
    assert len(gaps) > 100 and np.median(gaps) < 0.003
    assert np.array_equal(shape.symmetries, [np.eye(4)]) and 0.3 < shape.is_seen.mean() < 1
    with pytest.raises(BadInput, match='no mesh or scan'):
        client.get_model('scans', 'mug')


def test_the_planner_takes_parts_out_of_a_bin(eyes, monkeypatch):
    robot, client, folder = eyes
    monkeypatch.setattr(cell, 'PARTS', 3)
    place = cell.Cell(True, 1)
    with robot.player() as player:
        player.wait_for_listener()
        camera = Camera(player, place.frame())
        place.show = lambda frame: (camera.show(frame), time.sleep(0.6))
        with camera.running(5):
            assert cleared(place, client, 'meshes', folder / 'parts') >= 2
