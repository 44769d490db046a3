"""Empty a simulated table and a bin with the real node, and save an animation of it."""

from __future__ import annotations

import argparse
import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from examples.picking_cell.cell import Cell
from examples.picking_cell.job import SOURCES, cleared
from tools.harness.camera import Camera
from tools.harness.node_process import NodeProcess
from tools.harness.player import Player
from triathlon_ros import Frame, TriathlonError
from triathlon_ros.ros.client import TriathlonClient
from triathlon_ros.ros.standalone import standalone_node

NAMESPACE = f'/cell_{os.getpid()}'
RATE, SIZE = 5, (320, 240)


def main() -> None:
    parser = argparse.ArgumentParser(prog='scripts/cell', description=__doc__)
    parser.add_argument('--from', dest='source', choices=SOURCES, default='meshes')
    parser.add_argument('--seed', type=int, choices=range(10**6), default=0, metavar='N')
    parser.add_argument('--out', type=Path, default=Path('cell.gif'), help='default: cell.gif')
    args, pictures = parser.parse_args(), list[Image.Image]()
    if args.out.suffix.lower() != '.gif' or not args.out.parent.is_dir():
        parser.error('--out must be a .gif file, in a folder that exists')
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        server = NodeProcess(NAMESPACE, tasks=['tabletop'], task_folders=[folder], frame_timeout=10)
        stack.enter_context(server).wait_for()
        node = stack.enter_context(standalone_node('cell', namespace=NAMESPACE))
        eyes = stack.enter_context(TriathlonClient(node, timeout=60))
        cells = {'table': Cell(False, args.seed), 'bin': Cell(True, args.seed)}
        camera = Camera(stack.enter_context(Player(node, NAMESPACE)), cells['table'].frame())
        stack.enter_context(camera.running(RATE))

        def show(frame: Frame) -> None:
            camera.show(frame)
            time.sleep(3 / RATE)  # An arm takes longer to get out of the picture.

        def film(picture: np.ndarray) -> None:
            small = Image.fromarray(picture).resize(SIZE, Image.Resampling.BOX)
            pictures.append(small.quantize(48))  # A third of the bytes.

        for place, cell in cells.items():
            cell.show, cell.film = show, film
            count = cleared(cell, eyes, args.source, folder / place)
            print(f'{place}: took {count} of {len(cell.start)} parts', flush=True)
    if not pictures:
        raise TriathlonError('the planner tried no grasp, so there is nothing to show')
    pictures[0].save(args.out, save_all=True, append_images=pictures[1:], duration=300, loop=0)
    print(f'saved {args.out}')


if __name__ == '__main__':
    try:
        main()
    except TriathlonError as error:
        sys.exit(f'cell: {error}')
