"""Every answer as JSON, to show that a change to the code changes none."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from triathlon_ros.errors import BadInput

ROUNDING = 1e-6

Run = dict[str, dict[str, Any]]  # by set and kind of trial, and then by frame and question


def plain(answer: Any) -> Any:
    def default(part: Any) -> Any:
        if isinstance(part, Exception):
            return f'{type(part).__name__}: {part}'
        return asdict(part) if is_dataclass(part) else part.tolist()  # type: ignore[arg-type]

    return json.loads(json.dumps(answer, default=default))


def read(path: Path) -> Run:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), Run)
    except (ValueError, msgspec.ValidationError) as error:
        raise BadInput(f'{path} is not a file from --save: {error}') from None


def compare(before: Run, now: Run) -> int:
    """Prints each answer's first difference, in the parts that both ran. Gives the exit code."""
    total = changed = 0
    for part in (each for each in now if each in before):
        for key in before[part] | now[part]:
            total += 1
            if first := next(differences(before[part].get(key), now[part].get(key)), None):
                changed += 1
                print(f'{part} {key}{first}')
    if alone := sorted(before.keys() ^ now.keys()):
        print(f'Only one of the runs has {", ".join(alone)}.')
    print(f'{changed} of {total} answers differ.')
    return 1 if changed or not total else 0


def differences(before: Any, now: Any, place: str = '') -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for key in before | now:
            yield from differences(
                before.get(key, 'absent'), now.get(key, 'absent'), f'{place}.{key}'
            )
    elif isinstance(before, list) and isinstance(now, list):
        if len(before) != len(now):
            yield f'{place}: had {len(before)} items, and has {len(now)}'
            return
        for index, pair in enumerate(zip(before, now, strict=True)):
            yield from differences(*pair, f'{place}[{index}]')
    elif isinstance(before, float) and isinstance(now, float):
        if not np.isclose(before, now, rtol=0, atol=ROUNDING, equal_nan=True):
            yield f'{place}: was {before}, and is {now}'
    elif before != now:
        yield f'{place}: was {before!r:.100}, and is {now!r:.100}'
