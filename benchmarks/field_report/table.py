"""The figures: a row for each set, and for each way that its meshes are taught."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median

from .trials import Trial

# Each kind of trial has these columns.
HEADINGS = {
    'tabletop': ('`tabletop` recall', 'precision', 'masks', 'ms'),
    'box': ('Box: found', 'wrong', 'ms'),
    'search': ('No box: found', 'wrong', 'errors hold', 'stated / true', 'ms'),
    'absent': ('Absent: reported', 'ms'),
}


@dataclass
class Tally:
    """Of trials of one kind."""

    counts: Counter[str] = field(default_factory=Counter)
    seconds: list[float] = field(default_factory=list)
    error_ratios: list[float] = field(default_factory=list)

    def add(self, trials: Sequence[Trial]) -> Tally:
        for trial in trials:
            self.counts.update(trial.counts)
            self.seconds += trial.seconds
            self.error_ratios += trial.error_ratios
        return self

    @property
    def recall(self) -> float:
        return self.counts['right'] / max(self.counts['right'] + self.counts['missed'], 1)

    @property
    def precision(self) -> float:
        return self.counts['right'] / max(self.counts['right'] + self.counts['wrong'], 1)

    def cells(self, kind: str, lists_all_things: bool = True) -> list[str]:
        if not self.seconds:
            return [''] * len(HEADINGS[kind])
        counts, milliseconds = self.counts, f'{1000 * median(self.seconds):.0f}'
        right, wrong = counts['right'], counts['wrong']
        wanted = right + counts['missed']
        found = f'{right}/{wanted} {self.recall:.0%}' if wanted else f'({counts["unjudged"]})'
        if kind == 'tabletop':
            precision = _percent(right, right + wrong) if lists_all_things else ''
            masks = _percent(counts['good masks'], wanted) if 'good masks' in counts else ''
            return [found, precision, masks, milliseconds]
        if kind == 'box':
            return [found, str(wrong), milliseconds]
        if kind == 'search':
            ratio = f'{median(self.error_ratios):.1f}' if self.error_ratios else ''
            hold = _percent(counts['hold'], len(self.error_ratios))
            return [found, str(wrong), hold, ratio, milliseconds]
        return [f'{wrong}/{right + wrong}', milliseconds]


def _percent(part: int, whole: int) -> str:
    return f'{part / whole:.0%}' if whole else ''


def markdown(rows: Mapping[tuple[str, str], Mapping[str, Sequence[str]]]) -> str:
    """`rows` has the cells by set and look, and then by kind."""
    lines = [['Set', 'Meshes', *(heading for each in HEADINGS.values() for heading in each)]]
    for names, cells in rows.items():
        parts = (cells.get(kind, [''] * len(each)) for kind, each in HEADINGS.items())
        lines.append([*names, *(cell for part in parts for cell in part)])
    return ruled(lines)


def ruled(lines: Sequence[Sequence[str]]) -> str:
    """The first line is the heading. Empty columns are left out."""
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    heading, *body = zip(*columns, strict=True)
    lines = [heading, ['-' * width for width in widths], *body]
    return '\n'.join(f'| {" | ".join(map(str.ljust, line, widths))} |' for line in lines)
