"""The job as a whole: what the picking cell's planner clears, by where its things come from."""

from __future__ import annotations

from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path
from types import SimpleNamespace

from examples.picking_cell.cell import Cell
from examples.picking_cell.job import SOURCES, cleared
from triathlon_ros import Frame, Toolbox

from .table import ruled

SEEDS = range(1, 5)


def table(scratch: Path, device: str) -> str:
    """Without ROS: a toolbox stands in for the client."""
    toolbox, counts = (
        Toolbox('tabletop', device, teach_folder=scratch / 'taught'),
        Counter[tuple[str, str]](),
    )
    eyes = SimpleNamespace(load=toolbox.load, get_model=toolbox.get_model)

    def show(frame: Frame) -> None:
        eyes.detect_objects = partial(toolbox.detect_objects, frame)
        eyes.teach = partial(toolbox.teach, frame)

    for place, seed in product(('table', 'bin'), SEEDS):
        cell = Cell(place == 'bin', seed)
        cell.show = show
        counts[place, 'parts'] += len(cell.start)
        for source in SOURCES:
            counts[place, source] += cleared(
                cell, eyes, source, scratch / f'{place}_{seed}_{source}'
            )
    columns = 'parts', *SOURCES
    rows = ([place, *(str(counts[place, each]) for each in columns)] for place in ('table', 'bin'))
    return ruled([['Cleared from', *columns], *rows])
