"""A fitted pose in messages, in another frame, and in the displays."""

import json
import math
from dataclasses import astuple, replace

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from visualization_msgs.msg import Marker

from support import wire
from support.live import Robot, listening, now, streaming
from support.table import boat_shot
from triathlon_ros import Answer, Box, Detection, Hypothesis, Pose, Question
from triathlon_ros.cli.output import answer_facts, answer_text
from triathlon_ros.errors import BadInput, NoFrame
from triathlon_ros.frames.decoding import decode_color
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.msg import Result
from triathlon_ros.rendering.tugboat import tugboat
from triathlon_ros.ros.client import TriathlonClient
from triathlon_ros.ros.conversions import answer_message, outcome_from, recast, time_from, xyz, xyzw
from triathlon_ros.ros.messages import has_pose, pose_message
from triathlon_ros.ros.node import displays
from triathlon_ros.ros.node.robot_frames import moved, named_poses
from triathlon_ros.srv import EstimatePose

HALF = math.sqrt(0.5)
ABOUT_X, ABOUT_Z = (HALF, 0, 0, HALF), (0, 0, HALF, HALF)
POSE = Pose(ABOUT_X, 0.125, (0, 0, 0.75), (0.25, 0, 1), 0.0625, 0.5, True, (0, 0.5, 0), (1, 2, 3))
UNFITTED = replace(POSE, origin=None, position_error=math.inf, fit=0.0)
DUCK = Answer('pose', 'rgb', 5, 'camera', (Hypothesis('duck', 0.75),), pose=POSE)
FOUND = Answer(
    *('detect', 'rgb', 5, 'camera'),
    detections=(
        Detection('duck', 0.5, Box(1, 2, 3, 4), (1, 0, 0), DUCK),
        Detection('cup', 0.5, Box(1, 2, 3, 4), None, NoFrame('none')),
    ),
)
HEADER = Header(stamp=time_from(5), frame_id='camera')


def message_of(answer, kind=Result):
    return recast(answer_message(answer, Question(), HEADER), kind)


@pytest.mark.parametrize('kind', [Result, EstimatePose.Response])
def test_a_pose_survives_every_reply(kind):
    reply = message_of(DUCK, kind)
    assert reply.has_pose and xyzw(reply.pose.orientation) == ABOUT_X
    assert (xyz(reply.pose.position), xyz(reply.position)) == (POSE.origin, POSE.position)
    for answer in (DUCK, replace(DUCK, pose=UNFITTED)):
        assert outcome_from(message_of(answer, kind)) == answer


def test_the_command_line_shows_it_in_text_and_in_valid_json():
    assert 'origin (m): 0.2500 0.0000 1.0000, within 62.5 mm; fit 50%' in answer_text(DUCK)
    assert answer_facts(FOUND)['detections'][0]['follow_up']['origin'] == POSE.origin
    facts = json.loads(json.dumps(answer_facts(replace(DUCK, pose=UNFITTED)), allow_nan=False))
    assert facts['origin'] is facts['position_error'] is None


def test_a_pose_message_has_one_meaning_for_one_task():
    assert xyz(pose_message(DUCK).pose.position) == POSE.origin
    unfitted = replace(DUCK, pose=replace(UNFITTED, mesh_center=None, mesh_size=None))
    assert not has_pose(unfitted)
    with pytest.raises(BadInput):
        pose_message(unfitted)
    meshless = replace(DUCK, pose=Pose(ABOUT_X, 0.1, POSE.position))
    assert xyz(pose_message(meshless).pose.position) == POSE.position


def test_everything_in_space_moves_to_the_target_frame():
    found = moved(FOUND, RigidTransform.of(ABOUT_Z, (10, 20, 30)), 'base')
    duck, cup = found.detections
    assert duck.position == pytest.approx((10, 21, 30)) and duck.box == Box(1, 2, 3, 4)
    assert cup == FOUND.detections[1]
    pose = duck.follow_up.pose
    assert pose.origin == pytest.approx((10, 20.25, 31))
    assert pose.position == pytest.approx((10, 20, 30.75))
    assert pose.orientation == pytest.approx((0.5, 0.5, 0.5, 0.5))
    assert (pose.mesh_center, pose.position_error) == (POSE.mesh_center, POSE.position_error)
    message = answer_message(found, Question(), HEADER)
    for each in (message, message.detections[0].follow_up[0]):
        assert (each.header.frame_id, each.image_frame) == ('base', 'camera')
    assert HEADER.frame_id == 'camera'


def test_markers_put_the_axes_at_the_origin_and_a_box_around_the_mesh():
    *_, axis, cube = displays.markers(HEADER, RigidTransform.of(), {'pose': DUCK}, 1).markers
    assert xyz(axis.pose.position) == POSE.origin
    assert (cube.type, xyz(cube.scale)) == (Marker.CUBE, (1, 2, 3))
    assert xyz(cube.pose.position) == pytest.approx((0.25, 0, 1.5))


def test_any_label_gives_a_frame_name_of_its_own():
    labels = 'red cup', 'red_cup', '../tasse à thé\n', 'duck/2', 'duck'
    answers = [replace(DUCK, hypotheses=(Hypothesis(label, 0.9),)) for label in labels]
    unusable = [
        replace(DUCK, **fault) for fault in ({'stamp': 0}, {'frame_id': ''}, {'refusal': 'no'})
    ]
    names = [
        name.removeprefix('eye/pose/') for name in named_poses([*answers, FOUND, *unusable], 'eye')
    ]
    assert names == [
        'red%20cup',
        'red_cup',
        '..%2Ftasse%20%C3%A0%20th%C3%A9%0A',
        'duck%2F2',
        'duck',
        'duck/2',
    ]


def test_the_relay_gives_the_box_the_covariance_and_pixels_in_the_camera_s_frame():
    pytest.importorskip('vision_msgs')
    from triathlon_ros.ros import vision_relay as relay

    result = message_of(moved(DUCK, RigidTransform.of(), 'base'))
    (solid,) = relay.detections_3d(result).detections
    assert solid.header.frame_id == 'base' and xyz(solid.bbox.size) == (1, 2, 3)
    assert xyz(solid.bbox.center.position) == pytest.approx((0.25, 0, 1.5))
    placed = solid.results[0].pose
    assert xyz(placed.pose.position) == POSE.origin
    sigmas = np.sqrt(placed.covariance.reshape(6, 6).diagonal())
    assert sigmas == pytest.approx([0.025] * 3 + [0.05] * 3)
    assert relay.detections_2d(result).header.frame_id == 'camera'


def test_a_taught_mesh_is_served_published_and_outlined(node, cli, tmp_path):
    pytest.importorskip('embreex')
    (frame, box), file = boat_shot(), tmp_path / 'boats.safetensors'
    tugboat().export(tmp_path / 'boat.ply')
    assert cli('teach', tmp_path / 'boat.ply', '--kind', 'pose', '--out', file)[0] == 0
    with (
        Robot(node, tasks=[file], stream_box=list(astuple(box))) as robot,
        robot.player() as player,
        TriathlonClient(node, f'{robot.namespace}/triathlon', 20) as client,
    ):
        pose = client.estimate_pose(box, frame=frame, label='boat').pose
        (found,) = client.detect_objects(task='boats', frame=frame, outlines=True).detections
        player.wait_for_listener()
        with streaming(player, lambda: wire.camera(now(frame)), period=0.2):
            with listening(robot, 'pose_stamped', PoseStamped) as take:
                published = xyz(take().pose.position)
            with listening(robot, 'debug_image', Image) as take:
                picture = decode_color(take())
    assert pose.mesh_size == pytest.approx((0.19, 0.088, 0.115), abs=0.005)
    assert pose.task_has_meshes and pose.fit > 0.8 and 0 < pose.position_error < 0.03
    assert math.dist(published, pose.origin) < 0.003 < 0.03 < math.dist(published, pose.position)
    assert math.dist(found.follow_up.pose.origin, pose.origin) < 0.005 and found.outline
    assert found.box.overlap(box) > 0.8 and found.extent and found.support
    rows, columns = np.nonzero((picture == displays.MESH_INK).all(axis=2))
    drawn = columns.min(), rows.min(), np.ptp(columns), np.ptp(rows)
    assert drawn == pytest.approx(astuple(box), abs=6)
