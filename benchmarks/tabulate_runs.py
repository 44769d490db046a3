"""Write FOLDER/runs.csv: a row with the settings and metrics of each benchmark run under FOLDER."""

from __future__ import annotations

import csv
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def cells(record: dict[str, Any], prefix: str = '') -> Iterator[tuple[str, Any]]:
    """A column for each setting. Lists, and figures by label, stay JSON in one cell."""
    for key, value in record.items():
        if isinstance(value, dict) and not key.endswith('by_label'):
            yield from cells(value, f'{prefix}{key}.')
        else:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value)


def main(root: Path) -> None:
    rows = []
    for metrics in sorted(root.rglob('metrics.json')):
        row = {'run': str(metrics.parent.relative_to(root))}
        for file in (metrics.with_name('config.json'), metrics):
            row.update(cells(json.loads(file.read_text())))
        rows.append(row)
    if not rows:
        raise SystemExit(f'{root} holds no finished run')
    with (root / 'runs.csv').open('w', newline='') as table:
        columns = {name: None for row in rows for name in row}
        writer = csv.DictWriter(table, columns, lineterminator='\n')
        writer.writeheader()
        writer.writerows(rows)


if __name__ == '__main__':
    main(Path(sys.argv[1]))
