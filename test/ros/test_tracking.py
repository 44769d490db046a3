"""Ids and tracked poses on the topics, in the markers and as frames."""

from dataclasses import replace

import pytest
from geometry_msgs.msg import PoseStamped
from std_msgs.msg import Header
from visualization_msgs.msg import Marker, MarkerArray

from support import wire
from support.live import Robot, eventually, listening, now, streaming
from triathlon_ros import Answer, Box, Detection, Hypothesis, Pose
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.msg import Detections, Result
from triathlon_ros.ros.conversions import status_name, xyz
from triathlon_ros.ros.node import displays
from triathlon_ros.ros.node.robot_frames import named_poses
from triathlon_ros.tasks.answer import Extent, Plane

STRAIGHT, BOX, TABLE = (0, 0, 0, 1), Box(1, 2, 3, 4), Plane((0, 0.1, 1), (0, -1, 0))


def mug(id, x):
    pose = Pose(STRAIGHT, 0.1, (x, 0, 1), (x, 0, 1.1), 0.01, 0.9, True, (0, 0, 0), (0.1, 0.1, 0.1))
    then = Answer('mugs', 'rgbd', 5, 'camera', (Hypothesis('mug', 0.9),), pose=pose)
    extent = Extent((x, 0, 1.2), STRAIGHT, (0.1, 0.2, 0.3))
    return Detection('mug', 0.9, BOX, pose.position, then, extent, TABLE, id=id)


MUGS = Answer('mugs', 'rgbd', 5, 'camera', detections=(mug(7, 0.5), mug(2, -0.5)), support=TABLE)
THINGS = replace(
    MUGS,
    task='tabletop',
    detections=(replace(mug(9, 0), label='thing', box=Box(9, 9, 3, 4), follow_up=None),),
)


def test_each_tracked_thing_has_a_frame_named_by_its_id():
    frames = named_poses([MUGS, THINGS], 'eye')
    assert {name: xyz(each.pose.position) for name, each in frames.items()} == {
        'eye/mugs/mug/id7': (0.5, 0, 1.1),
        'eye/mugs/mug/id2': (-0.5, 0, 1.1),
        'eye/tabletop/thing/id9': (0, 0, 1.2),
    }
    untracked = replace(THINGS, detections=(replace(THINGS.detections[0], id=0),))
    assert not named_poses([untracked], 'eye')


def test_markers_show_each_thing_and_its_support():
    clear, *markers = displays.markers(
        Header(), RigidTransform.of(), {'a': MUGS, 'b': THINGS}, 1
    ).markers
    shown = {(each.ns, each.id): each for each in markers}
    assert clear.action == Marker.DELETEALL and len(shown) == len(markers)
    assert shown['detections', 7].text == 'mug 90% #7'
    assert xyz(shown['mesh', 2].pose.position) == (-0.5, 0, 1.1)
    assert xyz(shown['extents', 9].scale) == (0.1, 0.2, 0.3)
    again = replace(THINGS, detections=(replace(THINGS.detections[0], box=BOX),))
    markers = displays.markers(Header(), RigidTransform.of(), {'a': MUGS, 'b': again}, 1).markers
    assert [each.id for each in markers if each.ns == 'detections'] == [7, 2]
    slab = shown['supports', 0]
    assert slab.pose.position.y == pytest.approx(0.1) and max(xyz(slab.scale)) > 1


def test_a_node_tracks_a_taught_task_without_a_box(node, cli, tmp_path):
    pytest.importorskip('embreex')
    from support import scenes

    shape, file = scenes.can(scenes.RED, scenes.BLUE, scenes.YELLOW), tmp_path / 'cans.safetensors'
    shape.export(tmp_path / 'can.ply')
    assert cli('teach', tmp_path / 'can.ply', '--kind', 'pose', '--out', file)[0] == 0
    here, moved, gone = (scenes.on_table(shape, place=(0, y)) for y in (0, 0.03, 5))
    scene = [here]
    with (
        Robot(node, tasks=[file], stream_rate=10, max_frame_age=10) as robot,
        robot.player() as player,
        listening(robot, 'tracked', Detections) as tracked,
        listening(robot, 'markers', MarkerArray) as markers,
    ):
        player.wait_for_listener()

        def camera():
            return wire.camera(replace(now(scene[0].frame), frame_id='camera'))

        def found_at(seen):
            def is_there(result):
                places = (xyz(each.follow_up[0].pose.position) for each in result.detections)
                return any(place == pytest.approx(seen.origin, abs=0.005) for place in places)

            scene[0] = seen
            return eventually(tracked, is_there, timeout=60).detections[0].id

        def meshes():
            return [each.id for each in markers().markers if each.ns == 'mesh']

        with streaming(player, camera, period=0.1):
            first = found_at(here)
            assert found_at(moved) == first and eventually(meshes) == [first]
            with listening(robot, 'pose_stamped', PoseStamped) as take:
                assert xyz(take().pose.position) == pytest.approx(moved.origin, abs=0.005)
            with listening(robot, 'pose', Result) as take:
                scene[0] = gone
                lost = eventually(take, lambda result: status_name(result) != 'OK')
            assert status_name(lost) == 'UNRECOGNIZED' and not lost.has_pose
            eventually(meshes, lambda ids: not ids)
            assert found_at(here)
