"""A bag whose depth stops and comes back, played at its own pace while a planner keeps asking."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus

from support import wire
from support.bags import START, write_bag
from support.live import Robot, as_ros, now
from support.pictures import make_frame
from support.tasks import make_hallucinating_task
from tools.harness.bag_player import BagPlayer
from triathlon_ros.camera.bag import CameraBag
from triathlon_ros.frames.frame import stamp_of
from triathlon_ros.ros.conversions import status_name
from triathlon_ros.tasks.task_file import write_task

PERIOD, FRAMES, DROPPED, CUT = 10**8, 55, 8, range(18, 42)


@pytest.fixture(scope='module')
def task(backbone, tmp_path_factory):
    path = tmp_path_factory.mktemp('hallucinating') / 'scene.safetensors'
    write_task(make_hallucinating_task(backbone), path)
    return path


def test_every_request_through_a_loss_of_depth_has_the_right_modality(node, task, tmp_path):
    moments = [wire.camera(make_frame(n, (64, 48), START + n * PERIOD)) for n in range(FRAMES)]
    for number in (DROPPED, *CUT):
        del moments[number]['depth/image']
    bag, replies, health = CameraBag(write_bag(tmp_path / 'bag', moments)), [], []
    with Robot(node, tasks=task) as robot, BagPlayer(node, robot.namespace, bag) as player:
        listener = node.create_subscription(
            DiagnosticArray, '/diagnostics', lambda message: health.extend(message.status), 10
        )
        player.wait_for_listener()
        with ThreadPoolExecutor(1) as pool:
            playing = pool.submit(list, player.play())
            robot.until('OK')
            while not playing.done():
                replies.append(robot.ask('scene'))
                time.sleep(0.03)
        node.destroy_subscription(listener)

    assert {status_name(reply) for reply in replies} == {'OK'}
    used = [((stamp_of(reply) - START) // PERIOD, reply.modality) for reply in replies]
    assert all((modality == 'hallucinated') == (number in CUT) for number, modality in used)
    assert min(number for number, modality in used if modality == 'hallucinated') < CUT.start + 5
    assert used[0][1] == used[-1][1] == 'rgbd'
    warnings = [s for s in health if robot.namespace in s.name and 'hallucinated' in s.message]
    assert warnings[0].level == DiagnosticStatus.WARN and 'depth/image' in warnings[0].message


@pytest.mark.parametrize(('require_depth', 'status'), [(False, 'OK'), (True, 'NO_FRAME')])
def test_a_colour_camera_alone_will_do_unless_depth_is_required(node, task, require_depth, status):
    with (
        Robot(node, tasks=task, require_depth=require_depth) as robot,
        robot.player(topics={'color/image': 'color/image'}) as player,
    ):
        player.wait_for_listener()
        player.publish(as_ros(wire.camera(now(make_frame()))))
        reply = robot.ask('scene')
    assert status_name(reply) == status and 'nothing publishes' in reply.status.message
    assert reply.modality == ('' if require_depth else 'hallucinated')
