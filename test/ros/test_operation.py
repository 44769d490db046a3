import itertools
import signal
import subprocess
import sys
import time
from ast import literal_eval
from pathlib import Path

import pytest
from ament_index_python import get_package_share_directory
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import DescribeParameters, SetParameters
from rclpy.parameter import Parameter

from support import wire
from support.live import Robot, eventually, now, streaming, unique_namespace
from support.pictures import make_frame
from tools.harness.node_process import NodeProcess
from triathlon_ros.camera.feed import MAX_SKEW
from triathlon_ros.errors import BadInput
from triathlon_ros.ros.conversions import SERVICES, status_name, time_from
from triathlon_ros.ros.messages import frame_message
from triathlon_ros.ros.node import main
from triathlon_ros.ros.node.parameters import NAMES, Parameters
from triathlon_ros.ros.parameter_file import DEFAULTS
from triathlon_ros.tasks.catalog import SHIPPED

FRAME = make_frame()


def set_parameter(robot, name, value):
    change = Parameter(name, value=value).to_parameter_msg()
    return robot.call(SetParameters, 'set_parameters', parameters=[change]).results[0]


def test_every_transition_again_and_again_without_leaks(node, small_tasks):
    with Robot(node, tasks=small_tasks / 'object.safetensors', autostart=False) as robot:
        process, usage = Path(f'/proc/{robot.server.process.pid}'), []
        assert not robot.transition('activate')
        by_number = Transition(id=Transition.TRANSITION_DEACTIVATE)
        assert not robot.call(ChangeState, 'change_state', transition=by_number).success
        for _ in range(8):
            for label in (
                'configure',
                'activate',
                'deactivate',
                'activate',
                'deactivate',
                'cleanup',
            ):
                assert robot.transition(label)
                reply = robot.ask('object', frame=frame_message(FRAME))
                assert status_name(reply) == ('OK' if label == 'activate' else 'NOT_ACTIVE')
            handles = [len(list((process / folder).iterdir())) for folder in ('task', 'fd')]
            usage.append((robot.server.memory(), handles))
        # One task that stayed behind would be 45 MB.
        assert usage[-1][0] < usage[1][0] + 30 and usage[-1][1] <= usage[1][1]
        eventually(lambda: node.count_subscribers(f'{robot.namespace}/color/image') == 0)

        assert 'from 0 to 60' in set_parameter(robot, 'frame_timeout', 'soon').reason
        assert set_parameter(robot, 'tasks', 'absent').successful
        assert not robot.transition('configure')
        assert set_parameter(robot, 'tasks', [str(small_tasks / 'pose.safetensors')]).successful
        assert robot.transition('configure') and robot.transition('activate')
        assert 'clean it up' in set_parameter(robot, 'max_skew', 0.1).reason
        assert status_name(robot.ask('pose', frame=frame_message(FRAME))) == 'OK'
        assert robot.transition('shutdown')
        assert status_name(robot.ask('pose')) == 'NOT_ACTIVE'


@pytest.mark.parametrize('how', [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_node_cleanly_and_waiting_calls_hear_of_it(node, small_tasks, how):
    with Robot(node, tasks=small_tasks / 'object.safetensors', frame_timeout=60) as robot:
        waiting = robot.start(*SERVICES['object'], not_before=time_from(time.time_ns()))
        robot.ask('object', frame=frame_message(FRAME))
        assert robot.server.stop(how) == 0 and 'Traceback' not in robot.server.log
        assert status_name(waiting.result()) == 'NOT_ACTIVE'


def test_a_signal_during_start_up_is_as_clean():
    server = NodeProcess(unique_namespace())
    eventually(lambda: server.memory() > 40)
    assert server.stop() == 0 and 'Traceback' not in server.log


@pytest.mark.parametrize(
    ('name', 'value'),
    [
        ('device', 'tpu'),
        ('max_frame_age', -1.0),
        ('max_requests', 'many'),
        ('depth_to_color', [1.0, 2.0]),
        ('max_frame_agee', 0.1),
        ('use_sim_time', 'maybe'),
        ('task_folders', '/no/such/folder'),
    ],
)
def test_a_wrong_parameter_stops_start_up_with_its_name(name, value):
    server = NodeProcess(unique_namespace(), **{name: value})
    assert server.wait() == 1 and name in server.log and 'Traceback' not in server.log


def test_a_damaged_task_stops_start_up_with_its_name(small_tasks, tmp_path):
    (tmp_path / 'cut.safetensors').write_bytes((small_tasks / 'pose.safetensors').read_bytes()[:-1])
    server = NodeProcess(unique_namespace(), tasks=tmp_path)
    assert server.wait() == 1 and 'cut.safetensors is damaged' in server.log


def test_parameters_are_described_and_the_file_holds_their_defaults(shared_robot):
    described = shared_robot.call(
        DescribeParameters, 'describe_parameters', names=NAMES
    ).descriptors
    assert all(each.description and each.additional_constraints for each in described)
    assert described[NAMES.index('max_skew')].floating_point_range[0].to_value == 5
    assert described[NAMES.index('autostart')].description.startswith('false leaves the node')
    defaults = Parameters.from_values({})
    assert set(DEFAULTS) == set(NAMES)
    assert (defaults.tasks, defaults.max_skew) == (SHIPPED, MAX_SKEW)


def test_parameters_are_read_as_users_type_them():
    typed = {'depth_to_color': '[.5, 0,0,0,0,0,1]', 'tasks': ' a, 1,', 'stream_box': [1, 2, 3, 4]}
    read = Parameters.from_values(typed | {'depth_transport': 'COMPRESSEDDEPTH', 'max_skew': 1})
    assert (read.depth_to_color[0], read.tasks, read.stream_box) == (0.5, ('a', '1'), (1, 2, 3, 4))
    assert (read.depth_transport, read.max_skew) == ('compressedDepth', 1.0)


@pytest.mark.parametrize(
    ('name', 'value', 'wanted'),
    [
        ('device', 'tpu', 'one of auto, cpu, cuda'),
        ('max_requests', True, 'a whole number from 1 to 128'),
        ('max_skew', float('nan'), 'a number from 0 to 5'),
        ('tasks', [1], 'a list of strings'),
        ('stream_box', '1,x', 'a list of numbers'),
        ('autostart', 'maybe', 'true or false'),
    ],
)
def test_a_wrong_parameter_is_told_what_it_must_be(name, value, wanted):
    with pytest.raises(BadInput) as caught:
        Parameters.from_values({name: value})
    assert str(caught.value) == f'the parameter {name} must be {wanted}, not {value!r}'


def test_a_later_override_wins_whatever_its_type(tmp_path):
    shipped = Path(get_package_share_directory('triathlon_ros')) / 'config/triathlon.yaml'
    (own := tmp_path / 'own.yaml').write_text(
        '/front/triathlon: {ros__parameters: {max_skew: 1, stream_tasks: [scene]}}'
    )
    later = ['stream_rate:=5', 'stream_rate:=0.5', 'stream_box:=[1,2,3,4]', 'max_skew:=0.2']
    words = ['--params-file', shipped, '--params-file', own, '-r', '__ns:=/front']
    words += [word for rule in later for word in ('-p', rule)]
    code = f'import sys, {main.__name__} as p; print(p.preview(sys.argv).overrides)'
    command = [sys.executable, '-c', code, '--ros-args', *words]
    found = literal_eval(subprocess.check_output(command, cwd=tmp_path, text=True))
    expected = {'stream_rate': 0.5, 'stream_box': [1, 2, 3, 4], 'max_skew': 0.2}
    assert found == found | expected | {'stream_tasks': ['scene'], 'max_requests': 16}


def test_diagnostics(node, robot, player):
    heard = []

    def next_status(level):
        def ours():
            return [
                s for s in heard if s.name.startswith(f'{robot.namespace}/') and s.level == level
            ]

        heard.clear()
        return eventually(ours)[-1]

    listener = node.create_subscription(
        DiagnosticArray, '/diagnostics', lambda m: heard.extend(m.status), 10
    )
    scenes = itertools.cycle([FRAME, make_frame(1)])
    with streaming(player, lambda: wire.camera(now(next(scenes)), depth_delay=10**7)):
        robot.until('OK')
        time.sleep(1)
        values = {pair.key: pair.value for pair in next_status(DiagnosticStatus.OK).values}
    assert values.pop('device').startswith('cpu') and values.pop('tasks') == 'object, pose, scene'
    figures = {key: float(value) for key, value in values.items()}
    assert 2 < figures['color_rate_hz'] < 40 and 2 < figures['depth_rate_hz'] < 40
    assert figures['skew_s'] == 0.01 and figures['frame_age_s'] < 1
    assert 0.98 < figures['valid_depth_share'] < 1 and 0 < figures['latency_median_s'] < 5
    assert 'camera is running' in next_status(DiagnosticStatus.ERROR).message
    with streaming(player, lambda: wire.camera(now(FRAME))):
        eventually(lambda: 'same picture' in next_status(DiagnosticStatus.WARN).message)
    frozen = wire.camera(now(FRAME))
    with streaming(player, lambda: frozen):
        assert 'frozen' in robot.until('STALE_FRAME').status.message
    node.destroy_subscription(listener)
