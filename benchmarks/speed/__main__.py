"""Measure what docs/speed.md cites. Contenders take turns, so trust the ratios of one run."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from speed import answers, commands, networks, node
from speed.bench import Bench, Figure
from triathlon_ros.cli import options
from triathlon_ros.cli.speed import add_turns, machine
from triathlon_ros.errors import TriathlonError
from triathlon_ros.inference.devices import resolve_device
from triathlon_ros.inference.onnx_engine import thread_count

CASES: dict[str, Callable[[Bench], Iterable[Figure]]] = {
    'passes': networks.passes,
    'tasks': networks.tasks,
    'detection': networks.detection,
    'training': networks.training,
    'pose': answers.pose,
    'tabletop': answers.tabletop,
    'tabletop-node': partial(answers.tabletop, start=node.started),
    'sam': networks.sam,
    'search': answers.search,
    'search-node': partial(answers.search, start=node.started),
    'tracking': answers.tracking,
    'tracking-node': node.tracking,
    'teaching': answers.teaching,
    'teaching-node': node.teaching,
    'node': node.rounds,
    'interfaces': node.interfaces,
    'commands': commands.scaling,
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog='scripts/speed', description=__doc__)
    add = parser.add_argument
    add('--only', nargs='+', type=str.lower, choices=CASES, metavar='CASE', help=', '.join(CASES))
    add('--data', type=Path, help='for tabletop and search: a folder of meshes, or BOP data')
    add_turns(parser)
    options.add_json(parser)
    options.add_machine(parser)
    args = parser.parse_args(argv)
    # The peers get as many threads as we take, whatever the environment says.
    torch.set_num_threads(thread_count())
    device, log = resolve_device(args.device), sys.stderr if args.json else sys.stdout
    processor = torch.cuda.get_device_name() if device == 'cuda' else machine()
    facts = {'machine': f'{processor}, PyTorch {torch.__version__}', 'turns': args.turns}
    print(facts['machine'], file=log)
    for name in dict.fromkeys(args.only or CASES):
        print(f'{name}:', file=log, flush=True)
        facts[name] = []
        with TemporaryDirectory() as folder:
            bench = Bench(device, args.backbone, args.turns, args.data, Path(folder))
            for figure in CASES[name](bench):
                print(figure, file=log, flush=True)
                facts[name].append(figure.facts())
    if args.json:
        print(json.dumps(facts))


if __name__ == '__main__':
    try:
        main()
    except TriathlonError as error:
        raise SystemExit(f'speed: {error}') from None
