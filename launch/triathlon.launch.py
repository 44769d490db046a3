"""Start the node. An argument left empty keeps the value of the parameter file."""

from __future__ import annotations

from pathlib import Path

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
    'memory_budget': 'megabytes for the streams kept ready on a CPU; 0 for eight streams',
    'require_depth': 'true refuses where depth fails, and never hallucinates it',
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
        'namespace': "the node's namespace",
    }
    return LaunchDescription(
        [
            DeclareLaunchArgument('params_file', default_value=defaults, description='parameters'),
            *(
                DeclareLaunchArgument(name, default_value='', description=description)
                for name, description in descriptions.items()
            ),
            OpaqueFunction(function=_node),
        ]
    )


def _node(context: LaunchContext) -> list[Node]:
    def given(names: dict[str, str]) -> dict[str, str]:
        values = {name: LaunchConfiguration(name).perform(context) for name in names}
        return {name: value for name, value in values.items() if value}

    # Typed as text, so that YAML doesn't read a task called "no" or "1" as something else.
    parameters = {name: ParameterValue(text, value_type=str) for name, text in given(TEXTS).items()}
    parameters |= {name: yaml.safe_load(text) for name, text in given(SCALARS).items()}
    params_file = LaunchConfiguration('params_file').perform(context)
    if not Path(params_file).is_file():
        # launch_ros would only warn, and start the node with other settings than were meant.
        raise FileNotFoundError(f'params_file {params_file} does not exist')
    return [
        Node(
            package='triathlon_ros',
            executable='triathlon_node',
            name='triathlon',
            namespace=LaunchConfiguration('namespace').perform(context) or None,
            parameters=[params_file, parameters],
            remappings=[(TOPICS[argument], topic) for argument, topic in given(TOPICS).items()],
            output='screen',
            on_exit=_fail_with_the_node,
        )
    ]


def _fail_with_the_node(event: ProcessExited, context: LaunchContext) -> None:
    # Otherwise `ros2 launch` exits 0, and a supervisor takes the failure for success.
    if event.returncode and not context.is_shutdown:
        raise RuntimeError(f'triathlon_node exited with {event.returncode}; its log says why')
