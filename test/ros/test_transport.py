import os
import signal
import time
from dataclasses import replace

import numpy as np
import pytest
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CompressedImage

from support import wire
from support.live import Robot, as_ros, eventually, now, streaming, unique_namespace
from support.pictures import make_frame
from support.tasks import scores
from tools.harness.player import Player
from triathlon_ros import Toolbox
from triathlon_ros.camera.capture import Rig, register
from triathlon_ros.camera.topics import INPUTS, PRESETS
from triathlon_ros.frames.frame import stamp_of
from triathlon_ros.ros.conversions import SERVICES, status_name, time_from
from triathlon_ros.ros.messages import frame_message
from triathlon_ros.ros.transport import PROFILE_VARIABLES, buffer_advice, image_sockets

FRAME, HOUR = make_frame(), 3600 * 10**9
BEST_EFFORT = dict.fromkeys(INPUTS, qos_profile_sensor_data)
IMAGES = {name: name for name in INPUTS if name.endswith('image')}
INFOS = {name: name for name in INPUTS if name.endswith('info')}
LATCHED = dict.fromkeys(INFOS, QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL))


def assert_same_answer(robot, player, toolbox, color, depth, **layout):
    reply = robot.show(player, wire.camera(now(FRAME), color, depth, **layout))
    exact = color in wire.EXACT_COLORS and depth in wire.EXACT_DEPTHS
    expected = pytest.approx(scores(toolbox.classify_scene(FRAME)), abs=1e-6 if exact else 0.03)
    assert scores(reply) == expected, (color, depth, reply.status)


def test_raw_encodings(robot, player, toolbox):
    for color in {*wire.EXACT_COLORS, *wire.LOSSY_COLORS} - {'png', 'jpeg'}:
        assert_same_answer(robot, player, toolbox, color, '16UC1')
    for depth in ('16UC1', 'mono16', '32FC1'):
        assert_same_answer(robot, player, toolbox, 'bgr8', depth, padding=3, big_endian=True)
    grey = replace(FRAME, color=FRAME.color[..., [1, 1, 1]])
    reply = robot.show(player, wire.camera(now(FRAME), 'mono8'))
    assert scores(reply) == pytest.approx(scores(toolbox.classify_scene(grey)), abs=1e-6)


def assert_bad_images_are_named(robot, player, good, compressed):
    for name, (stream, message, cause) in wire.bad_images(FRAME).items():
        if hasattr(message, 'format') == compressed:
            messages = wire.camera(now(FRAME), *good)
            messages[stream] = replace(message, header=messages[stream].header)
            reply = robot.show(player, messages)
            assert status_name(reply) == 'BAD_FRAME' and cause in reply.status.message, name
            assert status_name(robot.show(player, wire.camera(now(FRAME), *good))) == 'OK'


def test_compressed_transports(node, small_tasks, toolbox):
    transports = {'color_transport': 'compressed', 'depth_transport': 'compressedDepth'}
    topics = {'color/image': 'color/image/compressed', 'depth/image': 'depth/image/compressedDepth'}
    with (
        Robot(node, tasks=small_tasks, **transports) as robot,
        robot.player(topics=topics, types=dict.fromkeys(topics, CompressedImage)) as player,
    ):
        player.wait_for_listener()
        assert_same_answer(robot, player, toolbox, 'jpeg', '16UC1 png')
        for depth in ('16UC1 png', '16UC1 rvl', '16UC1 ', 'plain png', '32FC1 png', '32FC1 rvl'):
            assert_same_answer(robot, player, toolbox, 'png', depth)
        assert_bad_images_are_named(robot, player, ('png', '16UC1 rvl'), compressed=True)
    assert 1 <= robot.server.log.count('[WARN]') <= 2


def test_bad_raw_images(robot, player):
    assert_bad_images_are_named(robot, player, (), compressed=False)


@pytest.mark.parametrize('value', [0, np.nan])
def test_unusable_intrinsics_stop_what_depends_on_them(robot, player, value):
    info = wire.info_message(FRAME, [value] * 9)
    with streaming(player, lambda: wire.camera(now(FRAME)) | dict.fromkeys(INFOS, info)):
        assert 'intrinsics' in robot.until('BAD_FRAME', 'pose').status.message
        assert 'intrinsics' in robot.until('BAD_FRAME', 'scene').status.message
        robot.until('OK', 'object')
    with streaming(player, lambda: wire.camera(now(FRAME))):
        robot.until('OK', 'pose')


def test_a_camera_that_restarts_with_another_qos_and_resolution(robot, toolbox):
    for qos, size in [(BEST_EFFORT, (160, 120)), ({}, (320, 180)), (BEST_EFFORT, (96, 96))]:
        frame, start = make_frame(size=size), time_from(time.time_ns())
        with (
            robot.player(qos=qos) as player,
            streaming(player, lambda frame=frame: wire.camera(now(frame))),
        ):
            for kind in ('scene', 'pose'):
                expected = pytest.approx(scores(toolbox.ask(kind, frame)), abs=1e-6)
                assert scores(robot.until('OK', kind, not_before=start)) == expected


def test_a_best_effort_camera_with_latched_info_that_started_before_the_node(node, small_tasks):
    namespace = unique_namespace()
    with (
        Player(node, namespace, INFOS, qos=LATCHED) as infos,
        Player(node, namespace, IMAGES, qos=BEST_EFFORT) as images,
        streaming(images, lambda: wire.camera(now(FRAME))),
    ):
        infos.publish(as_ros(wire.camera(FRAME)))
        with Robot(node, namespace, tasks=small_tasks) as robot:
            assert robot.until('OK', 'pose').hypotheses and robot.until('OK', 'scene').hypotheses


def test_late_camera_info(robot):
    with robot.player(topics=IMAGES) as images, streaming(images, lambda: wire.camera(now(FRAME))):
        robot.until('OK', 'scene')
        assert 'camera_info' in robot.until('NO_FRAME', 'pose').status.message
        with robot.player(topics=INFOS) as infos:
            infos.wait_for_listener()
            assert 'aligned' in robot.until('NO_FRAME', 'scene').status.message
            infos.publish(as_ros(wire.camera(FRAME)))
            robot.until('OK', 'pose')
            robot.until('OK', 'scene')


def test_a_restarted_driver_must_prove_its_alignment_again(robot):
    with robot.player() as first, streaming(first, lambda: wire.camera(now(FRAME))):
        robot.until('OK')
    time.sleep(0.3)
    with robot.player() as second:
        second.wait_for_listener()
        with streaming(second, lambda: {n: wire.camera(now(FRAME))[n] for n in IMAGES}):
            eventually(lambda: robot.ask('scene').status.message, lambda text: 'CameraInfo' in text)
        assert status_name(robot.show(second, wire.camera(now(FRAME)))) == 'OK'


def test_a_frame_that_queued_while_the_node_stood_still_is_stale(robot, player):
    robot.show(player, wire.camera(now(FRAME)))
    robot.server.process.send_signal(signal.SIGSTOP)
    player.publish(as_ros(wire.camera(now(FRAME))))
    time.sleep(1.5)
    robot.server.process.send_signal(signal.SIGCONT)
    time.sleep(0.2)
    assert status_name(robot.ask('object')) == 'STALE_FRAME'


def test_unaligned_depth_is_registered_with_the_transform(node, small_tasks):
    toolbox = Toolbox(small_tasks, 'cpu', check_depth=False)  # This depth is no real lens's.
    # A narrower lens beside the colour camera, under the same frame name.
    intrinsics, values = replace(FRAME.intrinsics, fx=150, fy=150), [0.05, 0, 0, 0, 0, 0, 1]
    depth = register(
        FRAME.depth,
        intrinsics,
        Rig.from_values(values).depth_to_color,
        FRAME.intrinsics,
        FRAME.size,
    )
    expected = scores(toolbox.classify_scene(replace(FRAME, depth=depth)))
    assert expected != pytest.approx(scores(toolbox.classify_scene(FRAME)), abs=1e-4)
    with (
        Robot(
            node, tasks=small_tasks, check_depth=False, depth_to_color=','.join(map(str, values))
        ) as robot,
        robot.player() as player,
    ):
        player.wait_for_listener()
        info = {'depth/camera_info': wire.info_message(replace(FRAME, intrinsics=intrinsics))}
        reply = robot.show(player, wire.camera(now(FRAME)) | info)
        assert scores(reply) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize('offset', [5 * HOUR, -5 * HOUR, None], ids=['ahead', 'behind', 'zero'])
def test_a_wrong_camera_clock(robot, player, toolbox, offset):
    def shoot(frame):
        stamp = 0 if offset is None else time.time_ns() + offset
        return wire.camera(replace(frame, stamp=stamp))

    player.publish(as_ros(shoot(FRAME)))
    robot.until('OK')
    time.sleep(0.2)
    moved, after = make_frame(1), time_from(time.time_ns())
    with streaming(player, lambda: shoot(moved)):
        reply = robot.ask('object', not_before=after)
    assert scores(reply) == pytest.approx(scores(toolbox.classify_object(moved)), abs=1e-6)
    robot.until('STALE_FRAME')


def test_a_skewed_pair_is_never_used(robot, player):
    with streaming(player, lambda: wire.camera(now(FRAME), depth_delay=HOUR)):
        robot.until('OK', 'object')
        eventually(
            lambda: robot.until('NO_FRAME').status.message,
            lambda text: '+3600.0' in text or '+3599.9' in text,
        )
        assert not robot.until('OK', 'pose').has_position


def test_unequal_rates_with_drops_over_a_looping_bag(robot, player, toolbox):
    frames = [replace(make_frame(step), stamp=HOUR + step * 10**8) for step in range(6)]
    for frame in frames * 2:
        messages, step = wire.camera(frame, depth_delay=10**7), frames.index(frame)
        if step % 2 or step == 2:
            del messages['depth/image']
        player.publish(as_ros(messages))
        paired = frames[4 if step >= 4 else 0]
        reply = eventually(lambda: robot.ask('scene'), lambda r, s=paired.stamp: stamp_of(r) == s)
        assert scores(reply) == pytest.approx(scores(toolbox.classify_scene(paired)), abs=1e-6)


def test_simulated_time_that_stands_still(node, small_tasks):
    with (
        Robot(node, remap={'/clock': 'clock'}, tasks=small_tasks, use_sim_time=True) as robot,
        robot.player() as player,
    ):
        clock = node.create_publisher(Clock, f'{robot.namespace}/clock', 1)
        player.wait_for_listener()
        eventually(clock.get_subscription_count)
        clock.publish(Clock(clock=time_from(HOUR)))
        assert stamp_of(robot.show(player, wire.camera(replace(FRAME, stamp=HOUR)))) == HOUR
        assert status_name(robot.ask('scene', not_before=time_from(HOUR + 10**9))) == 'NO_FRAME'
        assert status_name(robot.ask('scene')) == 'STALE_FRAME'


def test_depth_at_another_resolution_and_depth_from_another_camera(robot, player, toolbox):
    def with_depth(other):
        frame = now(FRAME)
        depth = wire.camera(replace(other, stamp=frame.stamp))
        return wire.camera(frame) | {name: depth[name] for name in depth if 'depth' in name}

    half = make_frame(size=(80, 60))
    expected = scores(toolbox.classify_scene(replace(FRAME, depth=half.depth)))
    assert scores(robot.show(player, with_depth(half))) == pytest.approx(expected, abs=1e-6)
    reply = robot.show(player, with_depth(replace(FRAME, frame_id='ir')))
    assert status_name(reply) == 'BAD_FRAME' and 'not aligned' in reply.status.message


def test_a_preset_sets_the_topics_and_the_advice(node, small_tasks):
    topics = PRESETS['orbbec'].topics()
    with (
        Robot(node, tasks=small_tasks, camera='Orbbec') as robot,
        robot.player(topics=topics) as player,
    ):
        player.wait_for_listener()
        assert status_name(robot.show(player, wire.camera(now(FRAME)), 'pose')) == 'OK'
        messages = wire.camera(now(FRAME))
        messages['depth/image'].header.frame_id = 'camera_depth_optical_frame'
        message = robot.show(player, messages).status.message
        assert 'depth_registration:=true' in message and 'RealSense' not in message


def test_a_preset_follows_its_driver_to_another_model_and_path(node, small_tasks):
    space = unique_namespace()
    with Robot(node, tasks=small_tasks, camera='realsense', camera_namespace=space[1:]) as robot:
        for root, color in [('camera', 'image_rect_raw'), ('camera/camera', 'image_raw')]:
            topics = replace(
                PRESETS['realsense'],
                color=f'{space}/{root}/color/{color}',
                depth=f'{space}/{root}/aligned_depth_to_color/image_raw',
            ).topics()
            with robot.player(topics=topics) as player:
                player.wait_for_listener()
                assert robot.show(player, wire.camera(now(FRAME))).modality == 'rgbd'


def test_large_messages_from_a_default_publisher_never_wait_for_its_heartbeat(robot, player):
    """That comes after 3 s, and nothing is sent meanwhile that would bring another."""
    frame = make_frame(size=(640, 480))
    for _ in range(8):
        assert status_name(robot.show(player, wire.camera(now(frame)))) == 'OK'
    message, seconds = frame_message(frame), []
    for _ in range(5):
        start = time.monotonic()
        for call in [robot.start(*SERVICES[kind], frame=message) for kind in ('scene', 'pose')]:
            assert status_name(call.result()) == 'OK'
        seconds.append(time.monotonic() - start)
    assert max(seconds) < 2.5


@pytest.mark.parametrize('variable', [*PROFILE_VARIABLES, 'FASTDDS_BUILTIN_TRANSPORTS'])
def test_a_users_own_fast_dds_settings_are_left_alone(monkeypatch, variable):
    monkeypatch.setenv(variable, 'theirs')
    before = dict(os.environ)
    with image_sockets([['/color']]):
        assert os.environ == before


@pytest.mark.parametrize(('limit', 'is_small'), [(212992, True), (4194304, False)])
def test_a_small_limit_on_sockets_is_named_with_its_remedy(monkeypatch, tmp_path, limit, is_small):
    (tmp_path / 'rmem_max').write_text(f'{limit}\n')
    monkeypatch.setattr('triathlon_ros.ros.transport.KERNEL_LIMIT', tmp_path / 'rmem_max')
    assert ('sysctl -w net.core.rmem_max=' in buffer_advice()) == is_small
