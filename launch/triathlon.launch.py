"""Start the node. An argument left empty keeps the value of the parameter file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.events.process import ProcessExited
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare

from launch import LaunchContext, LaunchDescription

TEXTS = {
    'camera': 'realsense, orbbec, zed, oak or azure_kinect: sets the four topics',
    'camera_namespace': "put before the camera preset's topics",
    'stream_tasks': "tasks to publish in place of their kinds' defaults, with commas between",
    'stream_box': 'x,y,width,height of what the object and pose topics look at',
    'tasks': 'shipped tasks, task files or folders, with commas between',
    'task_folders': 'folders that load_task may read, with commas between',
    'device': 'auto, cpu or cuda',
    'precision': 'auto, fp32 or int8',
    'backbone': 'path of the ResNet-18 weights',
    'color_transport': 'raw or compressed',
    'depth_transport': 'raw, compressedDepth or compressed',
    'depth_to_color': 'x,y,z,qx,qy,qz,qw: register unaligned depth with this transform',
}
SCALARS = {
    'max_frame_age': 'seconds after its arrival that a frame may be used',
    'max_skew': 'seconds between a colour image and its depth',
    'frame_timeout': 'seconds that a request waits for a frame after not_before',
    'max_requests': 'requests that may wait before the node answers BUSY',
    'memory_budget': 'megabytes for the streams kept ready on a CPU; 0 for eleven streams',
    'require_depth': 'true refuses where depth fails, and never hallucinates it',
    'stream_rate': 'results a second on the topics',
    'autostart': 'false leaves the node unconfigured, for a lifecycle manager',
    'use_sim_time': 'true follows /clock',
}
TOPICS = {
    'color_topic': 'color/image',
    'color_info_topic': 'color/camera_info',
    'depth_topic': 'depth/image',
    'depth_info_topic': 'depth/camera_info',
}


def generate_launch_description() -> LaunchDescription:
    defaults = PathJoinSubstitution([FindPackageShare('triathlon_ros'), 'config', 'triathlon.yaml'])
    descriptions = {
        **TEXTS,
        **SCALARS,
        **{argument: f'the topic for {name}' for argument, name in TOPICS.items()},
        'namespace': "the node's namespace; with commas between, one node for each",
        'rviz': 'true also starts RViz',
        'rviz_frame': "RViz's fixed frame; default: camera_color_optical_frame",
        'vision_msgs': 'true also starts the relay to vision_msgs',
    }
    return LaunchDescription(
        [
            DeclareLaunchArgument('params_file', default_value=defaults, description='parameters'),
            *(
                DeclareLaunchArgument(name, default_value='', description=description)
                for name, description in descriptions.items()
            ),
            OpaqueFunction(function=_nodes),
        ]
    )


def _nodes(context: LaunchContext) -> list[Node]:
    def value(name: str) -> str:
        return LaunchConfiguration(name).perform(context)

    if not Path(value('params_file')).is_file():
        # launch_ros would only warn, and start the node with other settings than were meant.
        raise FileNotFoundError(f'params_file {value("params_file")} does not exist')
    namespaces = list(dict.fromkeys(each.strip() for each in value('namespace').split(',')))
    nodes = []
    for namespace in namespaces:
        given = {name: value(name) for name in (*TEXTS, *SCALARS, *TOPICS) if value(name)}
        if len(namespaces) > 1:
            given = _for_one_of_several(given)
        given = {n: text.replace('{namespace}', namespace.strip('/')) for n, text in given.items()}
        common = {'namespace': namespace or None, 'output': 'screen'}
        nodes.append(_triathlon(given, value('params_file'), common))
        if _is_true(value('vision_msgs')):
            nodes.append(
                Node(package='triathlon_ros', executable='triathlon_vision_relay', **common)
            )
        if _is_true(value('rviz')):
            config = PathJoinSubstitution(
                [FindPackageShare('triathlon_ros'), 'config', 'triathlon.rviz']
            )
            frame = ['-f', value('rviz_frame')] if value('rviz_frame') else []
            clock = [{'use_sim_time': _is_true(value('use_sim_time'))}]
            nodes.append(
                Node(
                    package='rviz2',
                    executable='rviz2',
                    arguments=['-d', config, *frame],
                    parameters=clock,
                    **common,
                )
            )
    return nodes


def _for_one_of_several(given: dict[str, str]) -> dict[str, str]:
    """Each node must get a camera of its own, or all would answer about the same one."""
    for name in given.keys() & {*TOPICS, 'camera_namespace'}:
        if given[name].startswith('/') and '{namespace}' not in given[name]:
            raise ValueError(
                f'with several namespaces, {name} must be relative or hold {{namespace}}'
            )
    return {'camera_namespace': '/{namespace}'} | given


def _triathlon(given: dict[str, str], params_file: str, common: dict[str, Any]) -> Node:
    # Typed as text, so that YAML doesn't read a task called "no" or "1" as something else.
    parameters = {
        name: ParameterValue(given[name], value_type=str) for name in TEXTS if name in given
    }
    parameters |= {name: yaml.safe_load(given[name]) for name in SCALARS if name in given}
    return Node(
        package='triathlon_ros',
        executable='triathlon_node',
        name='triathlon',
        parameters=[params_file, parameters],
        remappings=[(topic, given[name]) for name, topic in TOPICS.items() if name in given],
        on_exit=_fail_with_the_node,
        **common,
    )


def _is_true(text: str) -> bool:
    return text.lower() in ('true', '1', 'yes', 'on')


def _fail_with_the_node(event: ProcessExited, context: LaunchContext) -> None:
    # Otherwise `ros2 launch` exits 0, and a supervisor takes the failure for success.
    if event.returncode and not context.is_shutdown:
        raise RuntimeError(f'triathlon_node exited with {event.returncode}; its log says why')
