"""Floors under the README's figures, a few points below what scripts/field_report gives."""

import json
from dataclasses import replace

import pytest

from field_report.__main__ import main
from field_report.sets import SETS
from field_report.table import Tally
from field_report.trials import Bench
from triathlon_ros.errors import BadInput


@pytest.fixture(scope='module')
def bench(data, tmp_path_factory):
    pytest.importorskip('pycocotools')
    if not (data / 'field').is_dir():
        pytest.skip(f'{data} has no field/')
    return Bench(data, tmp_path_factory.mktemp('taught'))


@pytest.mark.parametrize(
    ('name', 'every', 'recall', 'precision'),
    [
        ('tabletop', 1, 0.9, 0.95),
        ('tables', 1, 0.8, 0.8),
        ('tote_boxes', 1, 0.67, 0.7),
        ('ycb_video', 4, 0.93, 0.7),
    ],
)
def test_tabletop_finds_things(bench, name, every, recall, precision):
    tally = Tally().add(bench.tabletop(replace(SETS[name], every=every, has_masks=False)))
    assert tally.recall >= recall and tally.precision >= precision, tally.counts


@pytest.mark.parametrize(('look', 'recall'), [('textured', 0.57), ('bare', 0.72)])
def test_meshes_are_found_without_a_box(bench, look, recall):
    tally = Tally().add(bench.search(replace(SETS['ycb_video'], every=5), look))
    assert tally.recall >= recall and tally.counts['wrong'] <= 1, tally.counts


def test_absent_meshes_are_seldom_reported(bench):
    counts = Tally().add(bench.absent(replace(SETS['ycb_video'], every=20), 'bare')).counts
    assert counts.total() >= 30 and counts['wrong'] <= 1, counts


def test_a_run_is_printed_drawn_and_saved(bench, data, tmp_path, capsys):
    page, saved = tmp_path / 'page.html', tmp_path / 'saved.json'
    words = '--sets', 'shelf', '--data', data, '--page', page, '--save', saved
    assert main(list(map(str, words))) == 0
    row = capsys.readouterr().out.splitlines()[2]
    assert row.startswith('| shelf') and '/20 ' in row
    assert page.read_text().count('<img') == 5
    assert json.loads(saved.read_text())['shelf tabletop']['00 all']['task'] == 'tabletop'


@pytest.mark.parametrize(
    ('after', 'code', 'said'),
    [
        ({'set': {'00': {'scores': [0.5 + 1e-9]}}, 'other': {}}, 0, '0 of 1 answers differ'),
        ({'set': {'00': {'scores': [0.501]}}}, 1, 'set 00.scores[0]: was 0.5, and is 0.501'),
        ({'set': {'00': {'scores': []}}}, 1, 'had 1 items, and has 0'),
        ({'set': {}}, 1, '1 of 1 answers differ'),
        ({'other': {}}, 1, 'Only one of the runs has other, set'),
    ],
)
def test_two_saved_runs_are_compared(tmp_path, capsys, after, code, said):
    files = tmp_path / 'before.json', tmp_path / 'after.json'
    for file, run in zip(files, ({'set': {'00': {'scores': [0.5]}}}, after), strict=True):
        file.write_text(json.dumps(run))
    assert main(['--compare', *map(str, files)]) == code
    assert said in capsys.readouterr().out


@pytest.mark.parametrize('text', ['[1]', '{"set": 1}', 'a table'])
def test_another_file_is_not_compared(tmp_path, text):
    (file := tmp_path / 'other.json').write_text(text)
    with pytest.raises(BadInput, match=r'other\.json is not a file from --save'):
        main(['--compare', str(file), str(file)])


def test_a_task_that_detects_nothing_is_refused(tmp_path):
    with pytest.raises(BadInput, match='one task of kind detect'):
        Bench(tmp_path, tmp_path, 'imagenet')
