"""Start the node. An argument left empty keeps the value of the parameter file."""

from __future__ import annotations

import traceback
from pathlib import Path
from typing import Any

import yaml
from launch.actions import DeclareLaunchArgument, LogInfo, OpaqueFunction, SetLaunchConfiguration
from launch.events.process import ProcessExited
from launch.substitutions import PathJoinSubstitution
from launch.utilities import normalize_to_list_of_substitutions, perform_substitutions
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare

from launch import Action, LaunchContext, LaunchDescription
from triathlon_ros.ros.parameter_file import DEFAULTS, MEANINGS

VISIT = 'visit_all_entities_and_collect_futures'
PARAMETERS = DEFAULTS | {'use_sim_time': False}
TOPICS = {
    'color_topic': 'color/image',
    'color_info_topic': 'color/camera_info',
    'depth_topic': 'depth/image',
    'depth_info_topic': 'depth/camera_info',
    'ignore_topic': 'ignore/image',
}
ARGUMENTS = {
    'params_file': 'a copy of config/triathlon.yaml; other arguments override it',
    **MEANINGS,
    'use_sim_time': 'true follows /clock',
    **{argument: f'the topic for {name}' for argument, name in TOPICS.items()},
    'namespace': "the node's namespace; with commas between, one node for each",
    'rviz': 'true also starts RViz',
    'rviz_frame': "RViz's fixed frame; default: camera_color_optical_frame",
    'vision_msgs': 'true also starts the relay to vision_msgs',
}


def generate_launch_description() -> LaunchDescription:
    # This runs before the include sets its launch_arguments, so what they replace is still there.
    earlier = next((dict(each['context'].launch_configurations) for each in _enclosing()), {})
    declared = [
        DeclareLaunchArgument(name, default_value='', description=description)
        for name, description in ARGUMENTS.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=_start, args=[declared, earlier])])


def _enclosing() -> list[dict[str, Any]]:
    """Launch's visit to each include, group and description that this is in, innermost first.

    Its configurations are global, and only its call stack tells whose they are. Drivers have
    arguments called camera_namespace, namespace and params_file too.
    """
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return [f.f_locals for f in frames if f.f_code.co_name == VISIT]


def _start(context: LaunchContext, declared: list[Action], earlier: dict[str, str]) -> list[Action]:
    """Takes what the command line and the enclosing files give, and leaves nothing behind."""
    visits = _enclosing()
    meant = {word.partition(':=')[0] for word in context.argv} | {
        perform_substitutions(context, normalize_to_list_of_substitutions(action.name))
        for visit in visits
        for action in visit.get('sub_entities') or ()
        if isinstance(action, DeclareLaunchArgument | SetLaunchConfiguration)
        and action not in declared
    }
    values, notes = dict.fromkeys(ARGUMENTS, ''), []
    for name in ARGUMENTS:
        text = context.launch_configurations.pop(name)
        if name in meant or not visits:
            values[name] = text
        elif text:
            notes.append(LogInfo(msg=f"triathlon ignores another launch file's {name}:={text}"))
        if name in earlier:
            context.launch_configurations[name] = earlier[name]
    return [*notes, *_nodes(values)]


def _nodes(values: dict[str, str]) -> list[Node]:
    if values['params_file'] and not Path(values['params_file']).is_file():
        # launch_ros would only warn, and start the node with other settings than were meant.
        raise FileNotFoundError(f'params_file {values["params_file"]} does not exist')
    namespaces = list(dict.fromkeys(each.strip() for each in values['namespace'].split(',')))
    nodes = []
    for namespace in namespaces:
        given = {name: values[name] for name in (*PARAMETERS, *TOPICS) if values[name]}
        if len(namespaces) > 1:
            given = _for_one_of_several(given)
        given = {n: text.replace('{namespace}', namespace.strip('/')) for n, text in given.items()}
        common = {'namespace': namespace or None, 'output': 'screen'}
        nodes.append(_triathlon(given, values['params_file'], common))
        if _is_true(values['vision_msgs']):
            nodes.append(
                Node(package='triathlon_ros', executable='triathlon_vision_relay', **common)
            )
        if _is_true(values['rviz']):
            config = PathJoinSubstitution(
                [FindPackageShare('triathlon_ros'), 'config', 'triathlon.rviz']
            )
            frame = ['-f', values['rviz_frame']] if values['rviz_frame'] else []
            clock = [{'use_sim_time': _is_true(values['use_sim_time'])}]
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
        name: ParameterValue(given[name], value_type=str)
        if isinstance(default, str | list)
        else yaml.safe_load(given[name])
        for name, default in PARAMETERS.items()
        if name in given
    }
    return Node(
        package='triathlon_ros',
        executable='triathlon_node',
        name='triathlon',
        parameters=[each for each in (params_file, parameters) if each],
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
