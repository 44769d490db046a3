"""Write a file so that a crash never leaves half of it; read CSV and YAML as people save them."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from triathlon_ros.errors import BadData
from triathlon_ros.names import keyword

SEPARATORS = ',;\t|'


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary name, which becomes `path` if the block succeeds. Errors name `path`."""
    temporary = path.with_name(f'.{path.name}.{os.getpid()}.partial')
    try:
        yield temporary
        with temporary.open('rb+') as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


@dataclass(frozen=True)
class Row:
    place: str  # the file and line, for messages
    cells: dict[str, str]

    def optional(self, column: str) -> str:
        return self.cells.get(column, '')

    def __getitem__(self, column: str) -> str:
        if not self.optional(column):
            raise BadData(f'{self.place}: {column} is empty')
        return self.cells[column]


def read_table(path: Path, required: Sequence[str]) -> list[Row]:
    """The rows below the first line that names the `required` columns, in any letter case."""
    try:
        text = path.read_text('utf-8-sig')
    except UnicodeDecodeError:
        raise BadData(f'{path} is not UTF-8; save it as "CSV UTF-8"') from None
    for separator in SEPARATORS:
        lines = _lines(path, text, separator)
        for _, cells in lines:
            header = [keyword(cell) for cell in cells]
            if set(required) <= set(header):
                return list(_rows(path, header, lines))
    raise BadData(f'{path} has no header line with the columns {", ".join(required)}')


def _lines(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise BadData(f'{path}, line {reader.line_num}: {error}') from None


def _rows(path: Path, header: list[str], lines: Iterator[tuple[int, list[str]]]) -> Iterator[Row]:
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise BadData(f'{path} has two columns named {twice[0]}')
    for number, cells in lines:
        place = f'{path}, line {number}'
        if any(cells[len(header) :]):
            raise BadData(f'{place} has more cells than the header; quote a cell with a separator')
        if [keyword(cell) for cell in cells] != header:
            yield Row(place, dict(zip(header, cells, strict=False)))


def read_yaml(path: Path) -> Any:
    import yaml  # Here, since loading a task imports this module, and needs no YAML.

    class Loader(yaml.SafeLoader):
        def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
            """Of a key that is given twice, PyYAML keeps the last without a word."""
            node = super().compose_mapping_node(anchor)
            keys = [key.value for key, _ in node.value]
            for index, (key, _) in enumerate(node.value):
                if key.value in keys[:index]:
                    raise yaml.YAMLError(f'line {key.start_mark.line + 1} gives {key.value} again')
            return node

        def construct_integer(self, node: yaml.ScalarNode) -> int:
            """PyYAML reads 010 as 8."""
            return int(node.value) if node.value.isdecimal() else self.construct_yaml_int(node)

    Loader.add_constructor('tag:yaml.org,2002:int', Loader.construct_integer)
    return yaml.load(path.read_text('utf-8-sig'), Loader)
