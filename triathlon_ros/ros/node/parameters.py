"""The node's parameters: their meanings, ranges and checks."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.exceptions import InvalidParameterValueException
from rclpy.node import Node

from triathlon_ros.camera.capture import Rig
from triathlon_ros.camera.feed import MAX_SKEW
from triathlon_ros.camera.presets import GENERIC, PRESETS, Preset
from triathlon_ros.engines import DEVICES, PRECISIONS
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import MAX_SIDE
from triathlon_ros.frames.registration import Transform
from triathlon_ros.tasks.catalog import SHIPPED


@dataclass(frozen=True)
class Rule:
    description: str
    choices: tuple[str, ...] = ()
    limits: tuple[float, float] | None = None
    items: type | None = None  # of a list

    def expectation(self, default: Any) -> str:
        if self.choices:
            return f'one of {", ".join(choice or "(empty)" for choice in self.choices)}'
        if self.limits:
            number = 'a whole number' if isinstance(default, int) else 'a number'
            return '{} from {:g} to {:g}'.format(number, *self.limits)
        if self.items:
            return f'a list of {"numbers" if self.items is float else "strings"}'
        return 'true or false' if isinstance(default, bool) else 'a string'

    def convert(self, value: Any, default: Any) -> Any:
        """The value as the node uses it. Raises ValueError or TypeError if it doesn't fit."""
        if self.items:
            # YAML can't write an empty list for ROS, and a launch argument is always a string.
            parts = value.strip('[]').split(',') if isinstance(value, str) else value or ()
            if self.items is str and not all(isinstance(part, str) for part in parts):
                raise TypeError
            return tuple(self.items(str(part).strip()) for part in parts if str(part).strip())
        if type(value) is int and isinstance(default, float):
            value = float(value)
        if type(value) is not type(default):
            raise TypeError
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            raise ValueError
        if self.choices:
            return self.choices[[choice.lower() for choice in self.choices].index(value.lower())]
        return value


def _parameter(default: Any, description: str, **rule: Any) -> Any:
    return field(default=default, metadata={'rule': Rule(description, **rule)})


@dataclass(frozen=True)
class Parameters:
    tasks: tuple[str, ...] = _parameter(
        SHIPPED, 'Names of shipped tasks, task files, or folders of them', items=str
    )
    task_folders: tuple[str, ...] = _parameter(
        (), 'Where load_task may read, besides the folders in tasks', items=str
    )
    device: str = _parameter('auto', 'Where the networks run', choices=DEVICES)
    precision: str = _parameter(
        'auto',
        'auto is int8 on a CPU where a task validated it, and fp16 on a GPU',
        choices=PRECISIONS,
    )
    memory_budget: int = _parameter(
        0, 'Megabytes for streams kept ready on a CPU; 0 for eleven streams', limits=(0, 2**20)
    )
    require_depth: bool = _parameter(False, 'Refuse where depth fails, and never hallucinate it')
    backbone: str = _parameter('', 'The ResNet-18 weights; empty for the cached default')
    autostart: bool = _parameter(True, 'Configure and activate without a lifecycle manager')
    camera: str = _parameter(
        '', "The driver whose topics to use where they aren't remapped", choices=('', *PRESETS)
    )
    camera_namespace: str = _parameter('', 'The namespace or name that the driver was given')
    color_transport: str = _parameter('raw', 'How colour travels', choices=('raw', 'compressed'))
    depth_transport: str = _parameter(
        'raw', 'How depth travels', choices=('raw', 'compressedDepth', 'compressed')
    )
    depth_to_color: tuple[float, ...] = _parameter(
        (), "x y z qx qy qz qw of the depth camera in colour's optical frame", items=float
    )
    max_frame_age: float = _parameter(
        1.0, 'Seconds after its arrival that a frame may be used', limits=(0.01, 3600)
    )
    max_skew: float = _parameter(
        MAX_SKEW, 'Seconds between a colour image and its depth', limits=(0, 5)
    )
    frame_timeout: float = _parameter(
        2.0, 'Seconds that a request waits for a frame after not_before', limits=(0, 60)
    )
    max_requests: int = _parameter(
        16, 'Requests that may wait for the engine, and as many for a frame', limits=(1, 128)
    )
    stream_rate: float = _parameter(2.0, 'Results a second on the topics', limits=(0.01, 120))
    stream_tasks: tuple[str, ...] = _parameter(
        (), "Tasks to publish in place of their kinds' defaults", items=str
    )
    stream_box: tuple[float, ...] = _parameter(
        (), 'x y width height of what the topics look at, until ~/roi says otherwise', items=float
    )

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Parameters:
        converted = {}
        for name, default, rule in _RULES:
            try:
                converted[name] = rule.convert(values.get(name, default), default)
            except (ValueError, TypeError):
                raise _wrong(name, values[name]) from None
        parameters = cls(**converted)
        parameters.rig()
        box = parameters.stream_box
        if box and not (
            len(box) == 4 and all(0 <= n <= MAX_SIDE for n in box) and min(box[2:]) >= 1
        ):
            raise BadInput(f'the parameter stream_box must be x, y, width and height, not {box}')
        return parameters

    @property
    def preset(self) -> Preset:
        return PRESETS.get(self.camera, GENERIC)

    def rig(self) -> Rig:
        transform = Transform.from_values(self.depth_to_color) if self.depth_to_color else None
        return Rig(transform, self.preset.align)


_RULES: list[tuple[str, Any, Rule]] = [
    (each.name, each.default, each.metadata['rule']) for each in fields(Parameters)
]
NAMES = tuple(name for name, _, _ in _RULES)


def declare_parameters(node: Node) -> None:
    # Only near misses: a parameter file under /** may hold other nodes' names.
    for given in node._parameter_overrides.keys() - NAMES:
        if meant := difflib.get_close_matches(given.lower(), NAMES, n=1, cutoff=0.9):
            raise BadInput(f'there is no parameter {given}; did you mean {meant[0]}?')
    for name, default, rule in _RULES:
        # Dynamic, so that 2 does for 2.0, and one string for a list.
        descriptor = ParameterDescriptor(
            description=rule.description,
            additional_constraints=rule.expectation(default),
            dynamic_typing=True,
        )
        if rule.limits and isinstance(default, int):
            low, high = map(int, rule.limits)
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high)]
        elif rule.limits:
            least, most = map(float, rule.limits)
            descriptor.floating_point_range = [FloatingPointRange(from_value=least, to_value=most)]
        try:
            node.declare_parameter(
                name, (list(default) or '') if rule.items else default, descriptor
            )
        except InvalidParameterValueException:
            raise _wrong(name) from None


def parameter_values(node: Node) -> dict[str, Any]:
    return {name: node.get_parameter(name).value for name in NAMES}


def _wrong(name: str, *value: Any) -> BadInput:
    expectation = next(rule.expectation(default) for n, default, rule in _RULES if n == name)
    given = f', not {value[0]!r}' if value else ''
    return BadInput(f'the parameter {name} must be {expectation}{given}')
