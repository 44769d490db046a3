"""Compute the benchmark's scores from a table of accuracies."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from triathlon_ros.benchmark.scores import COLUMNS, read_accuracies, score_rows, score_table
from triathlon_ros.cli import options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('table', type=Path, metavar='CSV', help=f'columns: {", ".join(COLUMNS)}')
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    rows = score_rows(score_table(read_accuracies(args.table)))
    if args.json:
        print(json.dumps(rows))
        return
    lines = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        *cells, note = line
        print(
            *(cell.rjust(width) for cell, width in zip(cells, widths, strict=False)), note, sep='  '
        )


def _cell(value: object) -> str:
    return '-' if value is None else f'{value:.2f}' if isinstance(value, float) else str(value)
