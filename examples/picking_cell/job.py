"""Teach the cell's parts in one of three ways, and let the planner clear them."""

from __future__ import annotations

import io
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from examples.picking_cell import planner
from examples.picking_cell.cell import Cell
from triathlon_ros.cli import main as triathlon
from triathlon_ros.errors import BadFrame, TriathlonError

SOURCES = ('meshes', 'scans', 'tabletop', 'truth')


def cleared(cell: Cell, eyes: Any, source: str, folder: Path) -> int:
    """How many parts the planner gets out. `folder` is a new one, that `eyes` may load from."""
    task = folder.name
    if source == 'meshes':
        folder.mkdir()
        for label, shape in cell.shapes.items():
            shape.mesh.export(folder / f'{label}.stl')
        file = folder.with_suffix('.safetensors')
        with redirect_stdout(said := io.StringIO()), redirect_stderr(said):
            words = str(folder), '--kind', 'pose', '--mesh-unit', 'm', '--out', str(file)
            if triathlon(['teach', *words]):
                raise TriathlonError(said.getvalue())
        eyes.load(file)
    for label in cell.shapes if source == 'scans' else ():
        for frame in cell.turned(label):
            cell.show(frame)
            with suppress(BadFrame):  # The next view may do.
                eyes.teach(task, label, kind='pose')

    cell.reset()
    things = {'truth': cell.truth, 'tabletop': None}.get(source, planner.posed(cell, eyes, task))
    planner.empty(cell, eyes, things)
    return cell.picked
