"""JSON annotation files, checked against the shape that a reader expects."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from triathlon_ros.errors import BadData

T = TypeVar('T')
Matrix3 = Annotated[list[float], msgspec.Meta(min_length=9, max_length=9)]


def read_json(path: Path, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_text('utf-8-sig'), type=shape, strict=False)
    except FileNotFoundError:
        raise BadData(f'{path} is missing') from None
    except (UnicodeDecodeError, msgspec.MsgspecError) as error:
        raise BadData(f"{path} can't be read: {error}") from None
