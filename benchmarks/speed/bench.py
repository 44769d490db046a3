"""What the cases share: their settings, the ways to time, and the figures that they give."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any, Protocol

from triathlon_ros.cli.speed import Call, Contender, in_turns
from triathlon_ros.frames.frame import Frame
from triathlon_ros.tasks.answer import Outcome
from triathlon_ros.tasks.question import Question
from triathlon_ros.toolbox import Toolbox

Request = tuple[Frame, Sequence[Question]]


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ''
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most

    def under(self, heading: str) -> Figure:
        return replace(self, name=f'{heading}: {self.name}')

    def facts(self) -> dict[str, object]:
        facts = {**vars(self), 'value': round(self.value, 3), 'met': self.met}
        return {key: value for key, value in facts.items() if value is not None}

    def __str__(self) -> str:
        line = f'  {self.name:<64} {self.value:9.2f} {self.unit:<3}'
        if self.met is None:
            return line.rstrip()
        bound = f'>= {self.at_least:g}' if self.at_most is None else f'<= {self.at_most:g}'
        return f'{line}  target {bound}: {"met" if self.met else "MISSED"}'


@dataclass(frozen=True)
class Bench:
    device: str
    backbone: Path | None
    turns: int
    data: Path | None
    folder: Path  # for the case's files

    def toolbox(self, *tasks: str | Path, **settings: Any) -> Toolbox:
        return Toolbox(tasks, self.device, self.backbone, **settings)

    def medians(self, contenders: Mapping[str, Contender], calls: int = 6) -> dict[str, float]:
        timings = in_turns(contenders, self.turns, calls)
        return {name: median(each.milliseconds) for name, each in timings.items()}


class Interface(Protocol):
    """Python or a node. A case that asks through this measures either."""

    def calls(self, *requests: Request) -> Iterator[Call]:
        """For each request in turn, without end: show its frame anew, and give the call to time."""

    def outcome(self, result: Any) -> Outcome:
        """Of the first question, from what a call returned."""


@dataclass(frozen=True)
class InPython:
    toolbox: Toolbox

    def calls(self, *requests: Request) -> Iterator[Call]:
        for frame, questions in cycle(requests):
            # Another object, of which nothing can have been kept.
            yield partial(self.toolbox.answer, replace(frame), questions)

    def outcome(self, result: list[Outcome]) -> Outcome:
        return result[0]


@contextmanager
def in_python(bench: Bench, *tasks: str | Path) -> Iterator[InPython]:
    yield InPython(bench.toolbox(*tasks))


def milliseconds(times: Mapping[str, float]) -> list[Figure]:
    return [Figure(name, value, 'ms') for name, value in times.items()]


def ratio(times: Mapping[str, float], above: str, below: str, **target: float) -> Figure:
    return Figure(f'{above} / {below}', times[above] / times[below], 'x', **target)


def resident_megabytes(pid: int | str = 'self') -> float:
    """Without shared memory: that is the buffer of whoever sends the images."""
    sizes = re.findall(r'Rss(?:Anon|File):\s*(\d+)', Path(f'/proc/{pid}/status').read_text())
    return sum(map(int, sizes)) * 1024 / 1e6


def command_for(function: Callable[..., None], *arguments: str) -> list[str]:
    """The command that calls it in a new process."""
    root, module, name = str(Path(__file__).parents[1]), function.__module__, function.__name__
    code = f'import sys; sys.path.append({root!r}); from {module} import {name}'
    return [sys.executable, '-c', f'{code}; {name}(*sys.argv[1:])', *arguments]
