"""Run the RGB-D Triathlon, or a part of it, and report. Repeat the command to resume."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from triathlon_ros.benchmark.runs import SPLITS, BenchmarkGrid, finished_runs, resplit
from triathlon_ros.cli import options
from triathlon_ros.datasets import read_dataset
from triathlon_ros.errors import BadInput
from triathlon_ros.methods import method_names
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.task import SENSED

TRIATHLON = ('object', 'scene', 'pose')
# submitit's name for each launcher that uses it.
CLUSTERS = {'slurm': 'slurm', 'processes': 'local'}
NOTHING_HELD_OUT = (
    "nothing is held out: each epoch's 'validation' is of training pictures, "
    'and the task files are too sure of themselves for a robot'
)
OUTDATED = (
    'the recipe has changed since {out} was begun. Each method that has a run there keeps the '
    "recipe that it recorded for that task and setting; for today's in all, choose another --out"
)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    for task in TRIATHLON:
        add(f'--{task}', type=Path, metavar='DATA', help=f'run the {task} task on this data')
    add('--out', type=Path, metavar='FOLDER', help='default: runs/RECIPE')
    add('--recipe', default='thesis', help='thesis (the default), quick, or a YAML file')
    add('--methods', nargs='+', choices=method_names(), default=method_names(), help='default: all')
    add('--settings', nargs='+', choices=SENSED, default=list(SENSED), help='default: all')
    add('--seeds', nargs='+', type=options.between(int, 0, 2**32 - 1), default=[0], metavar='N')
    add('--trials', nargs='+', type=int, metavar='N', help="Washington's splits, 1-10")
    add(
        '--no-validation', action='store_true', help='train on all training data, as the thesis did'
    )
    add(
        '--scene-split',
        type=str.lower,
        choices=SPLITS,
        help='shifted: by one frame, as the thesis may have had it; random: whatever the room '
        '(default: official)',
    )
    add(
        '--launcher',
        choices=['local', *CLUSTERS],
        default='local',
        help='local: one run after another; slurm: a job each; processes: all at once, on this CPU',
    )
    add(
        '--submit',
        nargs='+',
        default=[],
        metavar='KEY=VALUE',
        help='for submitit, such as slurm_partition=gpu cpus_per_task=8',
    )
    options.add_machine(parser)


def run(args: argparse.Namespace) -> None:
    from triathlon_ros.benchmark.report import write_report

    out = (args.out or Path('runs') / Path(args.recipe).stem).resolve()
    if file := next(filter(Path.is_file, (out, *out.parents)), None):
        raise BadInput(f'{file} is a file; --out takes a folder')
    if args.scene_split and not args.scene:
        raise BadInput('--scene-split splits the data of --scene, which is not given')
    if args.submit and args.launcher == 'local':
        raise BadInput('--submit needs --launcher slurm or processes')
    failed = _finish_runs(args, out) if any(getattr(args, task) for task in TRIATHLON) else []
    if not failed or finished_runs(out):
        print(f'wrote {write_report(out)}, with accuracies.csv and scores.csv')
    if failed:
        raise BadInput(f'these runs failed: {", ".join(failed)}')


def _finish_runs(args: argparse.Namespace, out: Path) -> list[str]:
    """The names of the runs that failed."""
    from triathlon_ros.benchmark.execution import Executor, run_here, run_on_cluster

    datasets = {
        task: read_dataset(path.resolve(), task)
        for task in TRIATHLON
        if (path := getattr(args, task))
    }
    if args.trials not in (None, [1]) and not any(each.trials for each in datasets.values()):
        raise BadInput("--trials chooses among Washington's splits, and this data has only one")
    scene_split = args.scene_split or 'official'
    if args.scene:
        datasets['scene'] = resplit(datasets['scene'], scene_split)
    for task, dataset in datasets.items():
        for note in dataset.notes():
            print(f'{task}: {note}', file=sys.stderr)
    selection = args.methods, args.settings, args.seeds, args.trials or [1]
    grid = BenchmarkGrid(
        out, args.recipe, datasets, *selection, not args.no_validation, scene_split
    )
    if args.no_validation:
        print(NOTHING_HELD_OUT, file=sys.stderr)
    if set(args.settings) != {'rgb'}:
        for task in grid.without_depth():
            print(f'the {task} data has no depth, so it runs only as rgb', file=sys.stderr)
    runs = grid.pending(load_backbone(args.backbone))
    if grid.outdated():
        print(OUTDATED.format(out=out), file=sys.stderr)
    print(f'{len(runs)} runs to do', file=sys.stderr)
    executor = Executor(args.device, args.backbone and args.backbone.resolve())
    if args.launcher == 'local':
        run_here(executor, runs)
    elif runs:
        if not all('=' in pair for pair in args.submit):
            raise BadInput('--submit takes KEY=VALUE pairs')
        pairs = (pair.split('=', 1) for pair in args.submit)
        settings = {key: int(value) if value.isdigit() else value for key, value in pairs}
        run_on_cluster(executor, runs, out / 'logs', CLUSTERS[args.launcher], settings)
    return [each.folder.path.name for each in runs if each.folder.metrics() is None]
