"""To remake the bag of examples/bag_tests, from test/: python -m support.example_bag FOLDER"""

import sys
from dataclasses import replace
from pathlib import Path

from support import wire
from support.bags import START, write_bag
from tools.demo.table import boat_on_the_table, table

if __name__ == '__main__':
    # The demo's rendered table, and then the same with the tugboat taken away.
    frames = [
        replace(table(boat), stamp=START + number * 10**8, frame_id='camera')
        for number, boat in enumerate([boat_on_the_table(0.66, 0, 125), None])
    ]
    write_bag(Path(sys.argv[1]), [wire.camera(frame, 'jpeg', '16UC1 png') for frame in frames])
