"""Write accuracies.csv, scores.csv and report.html from the runs in a folder."""

from __future__ import annotations

from pathlib import Path

import jinja2

from triathlon_ros.atomic import replacing
from triathlon_ros.benchmark import charts
from triathlon_ros.benchmark.accuracies import THESIS, read_accuracies
from triathlon_ros.benchmark.results import pool, score_rows, scores_of, write_csv
from triathlon_ros.benchmark.run_folder import finished_runs
from triathlon_ros.errors import BadData

TEMPLATE = Path(__file__).parent / 'report.html.jinja'


def write_report(out: Path) -> Path:
    runs = finished_runs(out)
    if not runs:
        raise BadData(f'{out} holds no finished run; name data with --object, --pose or --scene')
    results = pool(runs)
    rows = [result.row() for result in results]
    scores = score_rows(scores_of(results))
    write_csv(out / 'accuracies.csv', rows)
    write_csv(out / 'scores.csv', scores)

    tasks = sorted({result.task for result in results})
    by_task = {task: [result for result in results if result.task == task] for task in tasks}
    with_curves = [result for result in results if result.runs[0].pose_curve]
    page = jinja2.Template(TEMPLATE.read_text('utf-8'), autoescape=True).render(
        recipe=runs[0][0].recipe,
        data={config.task: config.training['data'] for config, _ in runs},
        runs=len(runs),
        splits={config.task: config.split for config, _ in runs if config.split != 'official'},
        validates=any(c.training['recipe']['validation_share'] for c, _ in runs),
        tasks=tasks,
        rows=rows,
        thesis={(a.method, a.setting, a.task): a.accuracy for a in read_accuracies(THESIS)},
        scores=scores,
        sizes=[charts.accuracy_against_size(each) for each in by_task.values()],
        curves=charts.pose_curves(with_curves) if with_curves else None,
        confusions={task: list(map(charts.confusion_matrix, by_task[task])) for task in tasks},
    )
    with replacing(out / 'report.html') as temporary:
        temporary.write_text(page, 'utf-8')
    return out / 'report.html'
