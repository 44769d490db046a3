import csv
import json

import pytest

from triathlon_ros.benchmark.scores import THESIS

HEADER = 'method,setting,task,accuracy,overhead\n'


@pytest.fixture
def score(cli, tmp_path):
    def run(text):
        (tmp_path / 'table.csv').write_bytes(text.encode())
        code, out, error = cli('score', tmp_path / 'table.csv', '--json')
        return error if code else json.loads(out)

    return run


def test_all_of_the_thesis_s_rows_come_out(score, data):
    ours = {(row['method'], row['setting']): row for row in score(THESIS.read_text())}
    published = list(csv.DictReader((data.parent / 'thesis_scores.csv').read_text().splitlines()))
    assert len(ours) == len(published) == 18
    for row in published:
        computed = ours[row.pop('method'), row.pop('setting')]
        expected = {column: float(value) for column, value in row.items()}
        assert {column: computed[column] for column in row} == pytest.approx(expected, abs=1.5)


def test_one_task_worked_out_by_hand(score):
    *_, row = score(HEADER + 'finetune,rgb,a,80,1\nfrozen,rgb,a,60,0\nmine,rgb,a,70,0.25')
    assert (row['accuracy_per_parameters'], row['decathlon'], row['linear']) == (56, 62.5, 300)
    assert row['note'] == 'over 1 task, not 3'


def test_a_table_as_a_european_spreadsheet_saves_it(score):
    clean = THESIS.read_text()
    saved = clean.replace(',', ';').replace('.', ',').replace('rgbd', 'RGB-D').upper()
    assert score('\ufeffTable 5.1;;;;\r\n;;;;\r\n' + saved.replace('\n', '\r\n')) == score(clean)


@pytest.mark.parametrize(
    ('rows', 'undefined', 'cause'),
    [
        ('finetune,rgb,a,100,1\nfrozen,rgb,a,60,0', 'decathlon', 'no error'),
        ('finetune,rgb,a,60,1\nfrozen,rgb,a,60,0', 'linear', 'no better'),
        ('bat,rgb,a,60,0.03', 'linear', 'no finetune'),
    ],
)
def test_an_undefined_score_says_why(score, rows, undefined, cause):
    row = score(HEADER + rows)[0]
    assert row[undefined] is None and cause in row['note']


@pytest.mark.parametrize(
    ('rows', 'cause'),
    [
        ('bat,rgb,a,n/a,0', 'line 2: accuracy'),
        ('bat,rgb,a,nan,0', 'line 2: accuracy'),
        ('bat,rgb,a,0.7,0', 'in percent'),
        ('bat,rgb,a,70,0\nBAT,rgb,a,71,0', 'line 3 repeats'),
        ('bat,rgb,a,70,5,0', 'more cells'),
    ],
)
def test_an_ambiguous_table_is_refused(score, rows, cause):
    assert cause in score(HEADER + rows)
