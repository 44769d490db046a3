"""The table of accuracies that the scores are computed from."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from triathlon_ros.errors import BadData
from triathlon_ros.tables import Row, keyword, read_table

COLUMNS = ('method', 'setting', 'task', 'accuracy', 'overhead')
THESIS = Path(__file__).parent / 'thesis_accuracies.csv'  # its Table 5.1


@dataclass(frozen=True)
class Accuracy:
    method: str
    setting: str
    task: str
    accuracy: float  # percent
    overhead: float  # what the task adds, in backbones
    noise: float = 0.0  # half of the accuracy's 95% interval, where it is known


def read_accuracies(path: Path) -> list[Accuracy]:
    found: dict[tuple[str, ...], Accuracy] = {}
    for row in read_table(path, COLUMNS):
        # 'RGB-D' is rgbd, and 'Fine-tune' is finetune.
        method, setting, task = key = tuple(_name(row[column]) for column in COLUMNS[:3])
        if key in found:
            raise BadData(f'{row.place} repeats {", ".join(key)}; give one mean over the seeds')
        overhead = _number(row, 'overhead') / (100 if row['overhead'].endswith('%') else 1)
        if overhead > 1:
            raise BadData(f'{row.place}: overhead is a share of the backbone, 0 to 1, or has a %')
        found[key] = Accuracy(method, setting, task, _number(row, 'accuracy'), overhead)
    if not found:
        raise BadData(f'{path} has no rows')
    if all(row.accuracy <= 1 for row in found.values()):
        raise BadData(f'{path}: every accuracy is at most 1; give them in percent')
    return list(found.values())


def _name(text: str) -> str:
    name = keyword(text)
    joined = name.replace('_', '')
    return joined if joined in ('rgbd', 'finetune') else name


def _number(row: Row, column: str) -> float:
    """No value reaches a thousand, so a comma can only be a decimal one."""
    try:
        value = float(row[column].removesuffix('%').replace(',', '.'))
        if 0 <= value <= 100:
            return value
    except ValueError:
        pass
    raise BadData(f"{row.place}: {column} is '{row[column]}', not a number from 0 to 100")
