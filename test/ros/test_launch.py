"""The launch file, among others. Nodes are worked out by launch_ros, but not started."""

from pathlib import Path

import pytest
import yaml

pytest.importorskip('launch_ros')
from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
    TimerAction,
)
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.utilities import perform_substitutions
from launch_ros.actions import Node, PushRosNamespace

from launch import LaunchDescription, LaunchDescriptionSource, LaunchService

FILE = Path(__file__).resolve().parents[2] / 'launch/triathlon.launch.py'
DRIVER = {'camera_namespace': 'camera', 'namespace': 'oak', 'params_file': '/no/oak.yaml'}


def ours(**arguments):
    source = PythonLaunchDescriptionSource(str(FILE))
    return IncludeLaunchDescription(source, launch_arguments=arguments.items())


def included(*actions, **arguments):
    source = LaunchDescriptionSource(LaunchDescription(actions))
    return IncludeLaunchDescription(source, launch_arguments=arguments.items())


def driver(seen, **arguments):
    declared = [DeclareLaunchArgument(name, default_value=text) for name, text in DRIVER.items()]
    look = OpaqueFunction(function=lambda context: seen.update(context.launch_configurations))
    return included(*declared, look, **arguments)


@pytest.fixture
def launch(monkeypatch):
    """Runs actions as `ros2 launch` runs a file, and gives each node's parameters by its name."""
    nodes = {}

    def record(node, context):
        node._perform_substitutions(context)
        words = [perform_substitutions(context, w) for w in node.cmd[1:] if 'Local' not in str(w)]
        values = nodes[node.node_name.replace(Node.UNSPECIFIED_NODE_NAMESPACE, '')] = {}
        for flag, word in zip(words, [*words[1:], ''], strict=True):
            if flag == '--params-file':
                [section] = yaml.full_load(Path(word).read_text()).values()
                values |= section['ros__parameters']

    def run(*actions, **command_line):
        service = LaunchService(argv=[f'{name}:={text}' for name, text in command_line.items()])
        service.include_launch_description(LaunchDescription([included(*actions, **command_line)]))
        assert service.run() == 0
        return nodes

    monkeypatch.setattr(Node, 'execute', record)
    return run


@pytest.mark.parametrize('order', [1, -1])
def test_a_drivers_arguments_do_not_reach_us(launch, order):
    seen = {}
    nodes = launch(*[driver(seen, device='2'), ours(camera='oak')][::order])
    assert nodes == {'/triathlon': {'camera': 'oak'}} and seen == DRIVER | {'device': '2'}


@pytest.mark.parametrize('order', [1, -1])
def test_our_arguments_do_not_reach_a_driver(launch, tmp_path, order):
    (own := tmp_path / 'own.yaml').write_text('/**: {ros__parameters: {max_skew: 0.1}}')
    arguments = {'namespace': 'eye', 'camera_namespace': '/front', 'params_file': str(own)}
    seen, afterwards = {}, {}
    nodes = launch(*[driver(seen), ours(**arguments)][::order], driver(afterwards))
    assert nodes == {'/eye/triathlon': {'max_skew': 0.1, 'camera_namespace': '/front'}}
    assert seen == afterwards == DRIVER


def test_the_command_line_and_enclosing_files_reach_us(launch):
    inner = included(GroupAction([PushRosNamespace('robot'), ours(tasks='no')]), device='cpu')
    nodes = launch(DeclareLaunchArgument('camera', default_value='zed'), inner, stream_rate='5')
    expected = {'tasks': 'no', 'device': 'cpu', 'camera': 'zed', 'stream_rate': 5}
    assert nodes == {'/robot/triathlon': expected}


def test_a_delayed_include_keeps_its_arguments_and_the_command_lines(launch):
    delayed = TimerAction(period=0.01, actions=[ours(camera='zed')])
    nodes = launch(driver({}), delayed, use_sim_time='true')
    assert nodes == {'/triathlon': {'camera': 'zed', 'use_sim_time': True}}


def test_several_namespaces_get_a_camera_each(launch):
    assert launch(ours(), namespace='front,rear', camera='realsense') == {
        f'/{name}/triathlon': {'camera': 'realsense', 'camera_namespace': f'/{name}'}
        for name in ('front', 'rear')
    }
