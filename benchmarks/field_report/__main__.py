"""Measure `tabletop` and the poses of meshes on the real data sets, and draw their answers."""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from triathlon_ros import TriathlonError

from . import picking, saved, scans, simulated
from .page import figure, page
from .sets import LOOKS, SETS, DataSet
from .table import HEADINGS, Tally, markdown
from .trials import Bench, Trial


class Report:
    def __init__(self, bench: Bench, kinds: Sequence[str], looks: Sequence[str]) -> None:
        self._bench, self._kinds, self._looks = bench, kinds, looks
        self._rows: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(dict)
        self._totals: dict[str, Tally] = defaultdict(Tally)
        self.figures: dict[str, list[str]] = {}
        self.answers: saved.Run = {}

    def add(self, dataset: DataSet) -> None:
        looks = [look for look in dataset.looks if look in self._looks]
        if 'tabletop' in self._kinds:
            tally = self._keep(f'{dataset.name} tabletop', self._bench.tabletop(dataset), True)
            row = self._rows[dataset.name, looks[0] if looks and len(self._kinds) > 1 else '']
            row['tabletop'] = tally.cells('tabletop', dataset.lists_all_things)
        for look in looks:
            for kind in (each for each in self._kinds if each != 'tabletop'):
                trials = getattr(self._bench, kind)(dataset, look)
                tally = self._keep(f'{dataset.name} {look} {kind}', trials, kind == 'search')
                self._rows[dataset.name, look][kind] = tally.cells(kind)
                self._totals[kind].add(trials)

    def table(self) -> str:
        totals = {kind: tally.cells(kind) for kind, tally in self._totals.items()}
        return markdown(self._rows | ({('all', ''): totals} if totals else {}))

    def _keep(self, title: str, trials: Sequence[Trial], draws_all: bool) -> Tally:
        self.figures[title] = [figure(each) for each in trials if draws_all or each.marks]
        self.answers[title] = {
            f'{trial.shot.name} {question}': saved.plain(answer)
            for trial in trials
            for question, answer in trial.answers.items()
        }
        tally = Tally().add(trials)
        print(f'{title}: {dict(tally.counts)}, {time.process_time():.0f} s of CPU', file=sys.stderr)
        return tally


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog='scripts/field_report', description=__doc__)
    add, data = parser.add_argument, os.environ.get('TRIATHLON_DATA', '../shared/data')
    add('--sets', nargs='+', choices=SETS, default=[*SETS], metavar='SET', help=', '.join(SETS))
    add('--only', nargs='+', choices=HEADINGS, default=[*HEADINGS], help='these questions')
    add('--meshes', nargs='+', choices=LOOKS, default=LOOKS, help='teach them only in this way')
    add('--tabletop', default='tabletop', metavar='TASK', help='a file in place of the shipped one')
    add('--simulated', type=Path, metavar='FOLDER', help='measure on these rendered scenes instead')
    add('--scans', action='store_true', help='measure things that are scanned in instead')
    add('--picking', action='store_true', help='measure what the picking cell clears instead')
    add('--device', default='cpu', help='default: cpu')
    add('--data', type=Path, default=data, metavar='FOLDER', help='default: $TRIATHLON_DATA')
    add('--page', type=Path, default='field_report.html', metavar='FILE', help='for the pictures')
    add('--save', type=Path, metavar='FILE', help='write every answer, as JSON')
    add('--compare', type=Path, nargs=2, metavar='FILE', help='two saved runs; exit 1 if unlike')
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = (parser := _parser()).parse_args(argv)
    if args.compare:
        return saved.compare(*map(saved.read, args.compare))
    if args.simulated:
        if 'tabletop' in args.only:
            print(simulated.tabletop_table(args.simulated, args.tabletop, args.device), end='\n\n')
        if 'search' in args.only:
            print(simulated.search_table(args.simulated, args.device))
        return 0
    if args.scans or args.picking:
        with tempfile.TemporaryDirectory() as scratch:
            if args.scans:
                print(scans.table(args.data, Path(scratch), args.device), end='\n\n')
            if args.picking:
                print(picking.table(Path(scratch), args.device))
        return 0
    sets = [SETS[name] for name in dict.fromkeys(args.sets)]
    kinds = [kind for kind in HEADINGS if kind in args.only]
    if lacking := [each.folder for each in sets if not (args.data / each.folder).is_dir()]:
        parser.error(f'{args.data} lacks {", ".join(lacking)}; set TRIATHLON_DATA, or use --sets')
    sets = [each for each in sets if 'tabletop' in kinds or {*each.looks} & {*args.meshes}]
    if not sets:
        parser.error('these sets have no such meshes')
    for path in filter(None, (args.page, args.save)):
        path.parent.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.data, Path(scratch), args.tabletop, args.device)
        report = Report(bench, kinds, args.meshes)
        for dataset in sets:
            report.add(dataset)
            # After each set, so that a run that is stopped keeps what it has.
            args.page.write_text(page(report.table(), report.figures), 'utf-8')
            if args.save:
                args.save.write_text(json.dumps(report.answers))
    print(report.table())
    print(f'The pictures are in {args.page}.', file=sys.stderr)
    return 0


if __name__ == '__main__':
    try:
        sys.exit(main())
    except (TriathlonError, OSError) as error:
        sys.exit(f'field_report: {error}')
