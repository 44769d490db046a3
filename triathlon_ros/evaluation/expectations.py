"""The YAML file of expected answers. Its keys are the fields of the replies."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
import yaml
from msgspec import UNSET, Meta, Struct, UnsetType

from triathlon_ros.errors import BadData
from triathlon_ros.files import read_yaml, replacing
from triathlon_ros.names import keyword

HEADER = """\
# Expected answers, for: triathlon replay BAG --expect FILE
# Only what is here is checked, so delete what doesn't matter. Frames count from 0.
"""

Number = Annotated[float, Meta(ge=-1e6, le=1e6)]  # which refuses NaN too
Point = tuple[Number, Number, Number]
Four = tuple[Number, Number, Number, Number]
STATUSES = ('OK', 'UNRECOGNIZED', 'NO_FRAME', 'BAD_FRAME', 'BAD_REQUEST')


class _Strict(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A key is UNSET when it is left out, so that one without a value is an error."""


class Tolerance(_Strict, omit_defaults=False):
    metres: Annotated[float, Meta(ge=0, le=10)] = 0.02
    degrees: Annotated[float, Meta(ge=0, lt=180)] = 10
    box_overlap: Annotated[float, Meta(gt=0, le=1)] = 0.7  # intersection over union
    # What scores less than this above its threshold may appear without being expected.
    score: Annotated[float, Meta(ge=0, le=0.25)] = 0

    def halved(self) -> Tolerance:
        overlap = (1 + self.box_overlap) / 2
        return Tolerance(self.metres / 2, self.degrees / 2, overlap, self.score / 2)


class Reply(_Strict, kw_only=True):
    status: str = 'OK'
    label: str | int | UnsetType = UNSET
    position: Point | UnsetType = UNSET
    origin: Point | UnsetType = UNSET
    orientation: Four | UnsetType = UNSET
    optional: bool = False  # UNRECOGNIZED will do too

    def __post_init__(self) -> None:
        self.status = keyword(self.status).upper()
        if self.status not in STATUSES:
            raise ValueError(f'the status {self.status} is none of {", ".join(STATUSES)}')
        if self.status != 'OK' and self.says_what_or_where:
            raise ValueError(f'an answer that is {self.status} has no label, position or pose')
        if self.orientation and not 0.9 < sum(each**2 for each in self.orientation) < 1.1:
            raise ValueError('an orientation is a unit quaternion: x, y, z, w')

    @property
    def says_what_or_where(self) -> bool:
        return (self.label, self.position, self.origin, self.orientation) != (UNSET,) * 4


class Found(_Strict):
    label: str | int | UnsetType = UNSET
    position: Point | UnsetType = UNSET
    box: Four | UnsetType = UNSET
    follow_up: Reply | UnsetType = UNSET
    optional: bool = False  # it may be missing


class Entry(Reply, kw_only=False):
    """What one task says about each of some frames."""

    task: str | int
    frames: str | int = 'all'
    count: str | int | UnsetType = UNSET
    detections: list[Found] | UnsetType = UNSET  # all of them, unless there is a count

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.status != 'OK' and self.is_about_detections:
            raise ValueError(f'an answer that is {self.status} has no count or detections')
        if keyword(str(self.frames)) == 'all':
            self.frames = 'all'
        else:
            span(self.frames)
        if self.count is not UNSET:
            span(self.count)

    @property
    def is_about_detections(self) -> bool:
        return (self.count, self.detections) != (UNSET, UNSET)

    def covers(self, frame: int) -> bool:
        return self.frames == 'all' or frame in span(self.frames)


class Expectations(_Strict, kw_only=True):
    options: str = ''  # of `triathlon replay`; paths start at the file's folder
    bag_frames: int | UnsetType = UNSET
    tolerance: Tolerance = msgspec.field(default_factory=Tolerance)
    expect: Annotated[list[Entry], Meta(min_length=1)]


def span(text: str | int) -> range:
    """`7` or `3-9`, with both ends."""
    ends = re.fullmatch(r'([0-9]{1,9})(?: *- *([0-9]{1,9}))?', str(text).strip())
    if not (ends and (numbers := range(int(ends[1]), int(ends[2] or ends[1]) + 1))):
        raise ValueError(f"'{text}' is neither a number nor a range such as 3-9")
    return numbers


def read_expectations(path: Path) -> Expectations:
    try:
        return msgspec.convert(read_yaml(path) or {}, Expectations, strict=False)
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise BadData(f"{path} can't be read: {' '.join(str(error).split())}") from None
    except msgspec.ValidationError as error:
        cause, _, keys = str(error).partition(' - at `$')
        steps = re.findall(r'\w+', keys)
        within = f' (in {keys.strip(".`")})' if steps else ''
        raise BadData(f'{place(path, *steps)}: {cause}{within}') from None


def place(path: Path, *steps: str | int) -> str:
    """FILE:LINE of what these keys and indices lead to."""
    node: Any = yaml.compose(path.read_text('utf-8-sig'), yaml.SafeLoader)
    for step in steps:
        if isinstance(node, yaml.SequenceNode):
            node = node.value[int(step)]
        elif isinstance(node, yaml.MappingNode):
            node = next((value for key, value in node.value if key.value == step), node)
    return f'{path}:{node.start_mark.line + 1}' if steps else str(path)


def one_line(part: Struct | dict[str, Any]) -> str:
    plain = msgspec.json.decode(msgspec.json.encode(part))
    style = {'default_flow_style': True, 'sort_keys': False, 'allow_unicode': True}
    return yaml.safe_dump(plain, width=10**6, **style).strip()  # type: ignore[call-overload]


def write_expectations(expectations: Expectations, path: Path) -> None:
    """With a line for each entry and each detection, so that it can be deleted or compared."""
    facts = msgspec.to_builtins(expectations)
    entries = facts.pop('expect')
    lines = [one_line({key: value})[1:-1] for key, value in facts.items()] + ['expect:']
    for entry in entries:
        if detections := entry.get('detections'):
            del entry['detections']
            for index, (key, value) in enumerate(entry.items()):
                lines.append(('    ' if index else '  - ') + one_line({key: value})[1:-1])
            lines += ['    detections:', *(f'      - {one_line(each)}' for each in detections)]
        else:
            lines.append(f'  - {one_line(entry)}')
    with replacing(path) as temporary:
        temporary.write_text(HEADER + '\n'.join(lines) + '\n', 'utf-8')
