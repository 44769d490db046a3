"""The node's parameters and their ranges. config/triathlon.yaml has the defaults and meanings."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, inspect
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from triathlon_ros.camera.capture import Rig
from triathlon_ros.camera.topics import GENERIC, PRESETS, Preset
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import MAX_SIDE
from triathlon_ros.frames.observation import ROTATIONS
from triathlon_ros.inference.devices import DEVICES, PRECISIONS
from triathlon_ros.ros.parameter_file import DEFAULTS, MEANINGS
from triathlon_ros.tasks.regions import Workspace


class Parameters(msgspec.Struct, frozen=True):
    tasks: tuple[str, ...]
    task_folders: tuple[str, ...]
    teach_folder: str
    device: Literal[DEVICES]  # type: ignore[valid-type]
    precision: Literal[PRECISIONS]  # type: ignore[valid-type]
    memory_budget: Annotated[int, Meta(ge=0, le=2**20)]
    require_depth: bool
    check_depth: bool
    backbone: str
    autostart: bool
    camera: Literal[('', *PRESETS)]  # type: ignore[valid-type]
    camera_namespace: str
    camera_rotation: Literal[ROTATIONS]  # type: ignore[valid-type]
    color_transport: Literal['raw', 'compressed']
    depth_transport: Literal['raw', 'compressedDepth', 'compressed']
    depth_to_color: tuple[float, ...]
    max_frame_age: Annotated[float, Meta(ge=0.01, le=3600)]
    max_skew: Annotated[float, Meta(ge=0, le=5)]
    frame_timeout: Annotated[float, Meta(ge=0, le=60)]
    max_requests: Annotated[int, Meta(ge=1, le=128)]
    target_frame: str
    workspace: tuple[float, ...]
    transform_timeout: Annotated[float, Meta(ge=0, le=60)]
    publish_tf: bool
    stream_rate: Annotated[float, Meta(ge=0.01, le=120)]
    stream_tasks: tuple[str, ...]
    stream_box: tuple[float, ...]
    stream_label: str
    stream_box_task: str
    stream_roi: tuple[float, ...]
    stream_masks: bool

    def __post_init__(self) -> None:
        self.rig()
        self.workspace_box()
        for name, box in (('stream_box', self.stream_box), ('stream_roi', self.stream_roi)):
            if box and not (
                len(box) == 4 and all(0 <= n <= MAX_SIDE for n in box) and min(box[2:]) >= 1
            ):
                raise BadInput(f'the parameter {name} must be x, y, width and height, not {box}')

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> 'Parameters':
        """What isn't given has its default, and other nodes' parameters are passed over."""
        converted = {}
        for field in msgspec.structs.fields(cls):
            value, kind = values.get(field.name, DEFAULTS.get(field.name)), _KINDS[field.name]
            try:
                converted[field.name] = msgspec.convert(_as_meant(value, kind), field.type)
            except (msgspec.ValidationError, ValueError):
                wanted = _constraints(kind)['additional_constraints']
                problem = f'the parameter {field.name} must be {wanted}, not {value!r}'
                raise BadInput(problem) from None
        return cls(**converted)

    @property
    def preset(self) -> Preset:
        return PRESETS.get(self.camera, GENERIC)

    def workspace_box(self) -> Workspace | None:
        return Workspace.from_values(self.workspace) if self.workspace else None

    def rig(self) -> Rig:
        return Rig.from_values(self.depth_to_color, self.preset.align)


_KINDS = {f.name: inspect.type_info(f.type) for f in msgspec.structs.fields(Parameters)}
NAMES = tuple(_KINDS)


def declare_parameters(node: Node) -> None:
    # Only near misses: a parameter file under /** may hold other nodes' names.
    for given in node._parameter_overrides.keys() - NAMES:
        if meant := difflib.get_close_matches(given.lower(), NAMES, n=1, cutoff=0.9):
            raise BadInput(f'there is no parameter {given}; did you mean {meant[0]}?')
    # Before rclpy refuses a value in words of its own.
    Parameters.from_values({name: p.value for name, p in node._parameter_overrides.items()})
    for name, kind in _KINDS.items():
        # Dynamic, so that 2 does for 2.0, and one string for a list.
        descriptor = ParameterDescriptor(
            description=MEANINGS[name], dynamic_typing=True, **_constraints(kind)
        )
        node.declare_parameter(name, DEFAULTS[name], descriptor)


def parameter_values(node: Node) -> dict[str, Any]:
    return {name: node.get_parameter(name).value for name in NAMES}


def _as_meant(value: Any, kind: Any) -> Any:
    """A list may be one string with commas, as a launch argument is, and a choice in any case."""
    if isinstance(kind, inspect.VarTupleType):
        parts = value.strip('[]').split(',') if isinstance(value, str) else value or ()
        if not isinstance(parts, list) or not all(isinstance(part, str) for part in parts):
            return parts
        item = float if isinstance(kind.item_type, inspect.FloatType) else str
        return [item(part.strip()) for part in parts if part.strip()]
    choices = {str(choice).lower(): choice for choice in getattr(kind, 'values', ())}
    return choices.get(str(value).lower(), value)


def _constraints(kind: Any) -> dict[str, Any]:
    """As fields of a ParameterDescriptor."""
    ranges: dict[str, Any] = {}
    match kind:
        case inspect.LiteralType(values=choices):
            words = f'one of {", ".join(str(choice) or "(empty)" for choice in choices)}'
        case inspect.IntType(ge=int(low), le=int(high)):
            words = f'a whole number from {low} to {high}'
            ranges['integer_range'] = [IntegerRange(from_value=low, to_value=high)]
        case inspect.FloatType(ge=int() | float() as least, le=int() | float() as most):
            words = f'a number from {least:g} to {most:g}'
            span = FloatingPointRange(from_value=float(least), to_value=float(most))
            ranges['floating_point_range'] = [span]
        case inspect.VarTupleType(item_type=item):
            words = f'a list of {"numbers" if isinstance(item, inspect.FloatType) else "strings"}'
        case _:
            words = 'true or false' if isinstance(kind, inspect.BoolType) else 'a string'
    return {'additional_constraints': words, **ranges}
