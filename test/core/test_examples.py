"""Tasks that are taught by examples: what they name and refuse, their files, and `teach DATA`."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from support.datasets import write_bop, write_coco, write_index
from support.pictures import make_frame, save_frame
from support.tasks import make_task, scores
from triathlon_ros import Box, Frame, Intrinsics, Question, Toolbox
from triathlon_ros.errors import BadInput, BadTaskFile, MissingDepth
from triathlon_ros.fewshot import task as taught
from triathlon_ros.fewshot.embedder import Foreground
from triathlon_ros.fewshot.gallery import Gallery
from triathlon_ros.fewshot.task import with_examples
from triathlon_ros.tasks.examples import LOOKS, METRES
from triathlon_ros.tasks.task_file import read_task, shipped_embedder, write_task

RED, BLUE, WHITE = (200, 35, 35), (35, 60, 200), (235, 235, 235)
# Each part of a thing: its corners, and its colour.
PEN = [((-40, -6), (20, -6), (20, 6), (-40, 6)), ((20, -8), (42, -8), (42, 8), (20, 8))]
HOUSE = [((-28, -8), (28, -8), (28, 30), (-28, 30)), ((-34, -8), (0, -36), (34, -8))]
THINGS = {
    'red_pen': (PEN, (WHITE, RED)),
    'blue_pen': (PEN, (WHITE, BLUE)),
    'house': (HOUSE, (BLUE, RED)),
}


def shown(name, seed, distance=0.8, degrees=0):
    """On a table of its own colour, turned a little. `distance` changes only its real size."""
    rng = np.random.default_rng(seed)
    table = rng.uniform(90, 150) + rng.uniform(-15, 15, 3) + rng.normal(0, 8, (12, 16, 1))
    color, mask = cv2.resize(table, (240, 180)), np.zeros((180, 240), np.uint8)
    turn = cv2.getRotationMatrix2D((0, 0), degrees + rng.uniform(-40, 40), 1)[:, :2]
    for corners, paint in zip(*THINGS[name], strict=True):
        outline = [(np.array(corners) @ turn + (120, 90)).astype(np.int32)]
        cv2.fillPoly(color, outline, paint)
        cv2.fillPoly(mask, outline, 1)
    color = (color * rng.uniform(0.9, 1.05)).astype(np.uint8)
    depth = distance * (1.04 - 0.04 * mask + np.linspace(0.1, -0.1, 180)[:, None])
    return Frame(color, depth, Intrinsics(300, 300, 119.5, 89.5)), Box(*cv2.boundingRect(mask))


@pytest.fixture(scope='module')
def toolbox():
    return Toolbox([], 'cpu', check_depth=False)


@pytest.fixture(scope='module')
def encoder(toolbox):
    return toolbox.encoder(toolbox.blank_task('things', 'object'))


@pytest.fixture(scope='module')
def views(toolbox, encoder):
    pictures = {name: [shown(name, seed) for seed in range(3)] for name in THINGS}
    return {
        name: [encoder.checked_example(toolbox.observe(frame), box) for frame, box in each]
        for name, each in pictures.items()
    }


@pytest.fixture
def teach(toolbox, views):
    def load(*names, base=None, **renamed):
        chosen = {label: views[name] for label, name in ({n: n for n in names} | renamed).items()}
        start = replace(base or toolbox.blank_task('', 'object'), name='things')
        return toolbox.load(with_examples(start, chosen))

    return load


def test_one_label_of_three_views_refuses_other_colours_shapes_and_sizes(toolbox, teach):
    teach('red_pen')
    assert toolbox.ask('things', *shown('red_pen', 7)).label == 'red_pen'
    for other in (shown('blue_pen', 7), shown('house', 7), shown('red_pen', 7, distance=2.4)):
        assert 'no label' in toolbox.ask('things', *other).refusal


@pytest.mark.parametrize('degrees', [0, 60, 120, 200])
def test_a_slender_thing_is_known_at_any_turn_and_from_a_photo(toolbox, teach, degrees):
    teach(*THINGS)
    frame, box = shown('red_pen', 4, degrees=degrees)
    photo = Frame(frame.color[box.y - 3 :, box.x - 3 :][: box.height + 6, : box.width + 6])
    in_box, in_photo = Foreground(frame, box).axis, Foreground(photo, photo.whole).axis
    assert 82 <= in_box.length <= 82 + 16  # At a slant, its box has room for its width too.
    assert abs(in_box.along @ in_photo.along) > 0.99
    assert Foreground(*shown('house', 4, degrees=degrees)).axis is None
    assert toolbox.ask('things', frame, box).label == 'red_pen'


def test_an_extent_is_the_same_at_any_turn_and_a_held_thing_has_none(toolbox, encoder):
    def metres(frame, box):
        return encoder.query(toolbox.observe(frame), box)[METRES]

    extents = [metres(*shown('house', 4, degrees=degrees))[0] for degrees in (0, 45, 90)]
    assert 0.2 < min(extents) <= max(extents) < 1.15 * min(extents)
    frame, box = shown('house', 4)
    is_table = frame.depth == frame.depth[:, :1]
    extent, diagonal = metres(replace(frame, depth=frame.depth + 2 * is_table), box)
    assert extent == 0
    assert diagonal == pytest.approx(metres(frame, box)[1])


def test_a_view_that_is_taught_again_changes_no_odds(views):
    pens, weights = np.array(views['red_pen'], np.float32), shipped_embedder('object').weights
    once, often = (Gallery([np.tile(pens[:2], (n, 1))]).logits(pens[2:], weights) for n in (1, 10))
    assert often == pytest.approx(once, abs=0.01)


def test_depth_may_be_missing_from_the_question_or_from_the_views(toolbox, teach, views):
    teach(*THINGS)
    frame, box = shown('blue_pen', 8)
    assert toolbox.ask('things', frame, box).modality == 'rgbd'
    answer = toolbox.ask('things', Frame(frame.color), box)
    assert (answer.label, answer.modality) == ('blue_pen', 'rgb')
    assert answer.depth_fault == 'the frame has no depth'
    with pytest.raises(MissingDepth):
        toolbox.ask('things', Frame(frame.color), box, 'rgbd')

    unsized = {
        name: [np.append(each[LOOKS], (0, 0)) for each in own] for name, own in views.items()
    }
    toolbox.load(with_examples(toolbox.blank_task('things', 'object'), unsized))
    for each in (frame, Frame(frame.color)):
        answer = toolbox.ask('things', each, box)
        assert (answer.label, answer.depth_fault) == ('blue_pen', '')


def test_a_trained_task_answers_as_before_unless_an_example_fits(toolbox, teach, backbone):
    base = toolbox.load(replace(make_task(backbone), name='things'))
    before = toolbox.ask('things', *shown('house', 9))
    task = teach('red_pen', base=base, B='blue_pen')
    assert task.info.labels == ('a', 'b', 'c', 'red_pen')
    assert before.label == 'a'
    assert toolbox.ask('things', *shown('house', 9)) == before
    assert toolbox.ask('things', *shown('blue_pen', 9)).label == 'b'
    frame, box = shown('red_pen', 9)
    wanted, unwanted = toolbox.answer(
        frame, [Question('things', box, label=label) for label in ('red_pen', 'a')]
    )
    assert wanted.label == 'red_pen'
    assert unwanted.refusal == 'this looks like red_pen, not like a'


def test_a_view_says_which_other_label_it_resembles(toolbox, teach, views):
    teach('red_pen', 'house', marker='red_pen')
    predictor = toolbox.predictor('things')
    assert predictor.resembles(views['red_pen'][0], 'marker') == 'red_pen'
    assert predictor.resembles(views['house'][0], 'house') == ''


def test_a_room_is_known_from_a_part_of_it(toolbox):
    task = toolbox.blank_task('places', 'scene')
    encoder = toolbox.encoder(task)

    def part(room, left):
        return Frame(make_frame(room, (400, 240)).color[:, left : left + 320])

    rooms = {
        f'room {room}': [encoder.checked_example(toolbox.observe(part(room, x))) for x in (0, 80)]
        for room in (1, 2)
    }
    toolbox.load(with_examples(task, rooms))
    assert toolbox.ask('places', part(2, 40)).label == 'room 2'
    assert not toolbox.ask('places', Frame(np.full((240, 320, 3), 9, np.uint8))).recognized


@pytest.mark.parametrize('is_trained', [False, True])
def test_a_file_outlives_the_shipped_embedder(
    toolbox, teach, backbone, tmp_path, monkeypatch, is_trained
):
    task = teach('red_pen', 'house', base=make_task(backbone) if is_trained else None)
    answer = toolbox.ask('things', *shown('house', 5))
    write_task(task, path := tmp_path / 'things.safetensors')
    monkeypatch.setattr(taught, 'shipped_embedder', lambda kind: shipped_embedder('scene'))
    copy = toolbox.load(path)
    assert copy.format_version == 4
    assert toolbox.encoder(copy).id == task.examples.embedder.id
    assert answer.label == 'house'
    assert scores(toolbox.ask('things', *shown('house', 5))) == scores(answer)


def test_a_file_whose_examples_do_not_fit_is_neither_written_nor_read(teach, tmp_path, monkeypatch):
    task, path = teach('house'), tmp_path / 'things.safetensors'
    short = replace(task.examples, by_label={'house': task.examples.by_label['house'][:, :9]})
    with pytest.raises(ValueError, match=r'examples\.views'):
        write_task(replace(task, examples=short), path)
    with monkeypatch.context() as unchecked:
        unchecked.setattr('triathlon_ros.tasks.task_file._assemble', lambda *parts: None)
        write_task(replace(task, info=replace(task.info, labels=('house', 'other'))), path)
    with pytest.raises(BadTaskFile, match=r'examples\.counts'):
        read_task(path)


def test_limits_and_names(toolbox, views):
    blank, view = toolbox.blank_task('things', 'object'), views['house'][0]
    for new, message in [
        ({'a': [view] * 501}, "at most 500 views of 'a'"),
        ({f'thing {n}': [view] for n in range(1001)}, 'at most 1000 taught labels'),
        ({'two\nlines': [view]}, 'printable'),
        ({'a': [view[1:]]}, 'not described'),
    ]:
        with pytest.raises(BadInput, match=message):
            with_examples(blank, new)
    assert with_examples(blank, {'My Mug': [view], 'my_mug': [view]}).examples.views('My Mug') == 2


def test_teach_from_photos_and_then_more(cli, tmp_path):
    def photograph(folder, name, seeds):
        for seed in seeds:
            frame, box = shown(name, seed)
            crop = frame.color[box.y - 4 :, box.x - 4 :][: box.height + 8, : box.width + 8]
            save_frame(Frame(crop), tmp_path / folder / name / f'{seed}.png')

    photograph('first', 'red_pen', range(5))
    photograph('first', 'blue_pen', range(5))
    photograph('second', 'house', range(2))
    save_frame(Frame(np.zeros((64, 64, 3), np.uint8)), tmp_path / 'second/house/dark.png')
    one, two = tmp_path / 'one.safetensors', tmp_path / 'two.safetensors'
    code, said, _ = cli('teach', tmp_path / 'first', '--kind', 'object', '--views', 3, '--out', one)
    assert code == 0
    assert '6 views of 2 labels' in said
    assert 'of 6 views left out in turn, 100% had the right label' in said
    facts = json.loads(cli('eval', one, tmp_path / 'first', '--json')[1])
    assert (facts['samples'], facts['accuracy'], facts['modality']) == (4, 100, 'rgb')

    _, _, notes = cli('teach', tmp_path / 'second', '--from', one, '--out', two)
    assert 'left out 1 views that are blank' in notes
    facts = json.loads(cli('inspect', two, '--json')[1])
    assert facts['examples']['views'] == {'blue_pen': 3, 'red_pen': 3, 'house': 2}
    photograph('third', 'house', [7])
    facts = json.loads(cli('predict', two, tmp_path / 'third/house/7.png', '--json')[1])
    assert facts['hypotheses'][0]['label'] == 'house'


@pytest.mark.parametrize(
    ('write', 'kind'), [(write_index, 'scene'), (write_coco, 'object'), (write_bop, 'object')]
)
def test_teach_from_other_layouts(cli, tmp_path, write, kind):
    (data := tmp_path / 'data').mkdir()
    write(data)
    out = tmp_path / 'task.safetensors'
    assert cli('teach', data, '--kind', kind, '--views', 2, '--out', out)[0] == 0
    assert [len(each) for each in read_task(out).examples.by_label.values()] == [2, 2]


def test_on_real_things_most_are_named_and_most_others_refused(toolbox, data):
    from triathlon_ros.datasets import read_dataset
    from triathlon_ros.evaluation.evaluate import evaluate
    from triathlon_ros.evaluation.predictions import Experiment
    from triathlon_ros.training.teach_views import taught_from

    dataset = read_dataset(data / 'tabletop', 'object')
    labels = 'apple', 'can_jumbo', 'lemon', 'orange', 'pear'
    own = [each for each in dataset.train if each.group == 'mix_1' and each.label in labels]
    blank = toolbox.blank_task('things', 'object')
    toolbox.load(taught_from(toolbox, blank, replace(dataset, train=own), 3)[0])
    others = [each for each in dataset.train if each.group == 'table_7'][::2]
    facts = evaluate(Experiment(toolbox, Question('things')), others).summary
    assert facts['accuracy'] >= 90
    assert facts['own_refused'] <= 40
    assert facts['strangers_refused'] >= 85
