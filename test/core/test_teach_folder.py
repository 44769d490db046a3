"""Teaching a toolbox: nothing that it was taught is lost, and nothing else changes."""

import fcntl
import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest

from support.pictures import make_frame
from support.tasks import scores
from triathlon_ros import Box, Frame, Intrinsics, Question, Toolbox, TriathlonError
from triathlon_ros.datasets import read_dataset
from triathlon_ros.errors import BadData, BadInput, Busy, UnknownTask
from triathlon_ros.fewshot import views as folder
from triathlon_ros.fewshot.embedder import ViewEncoder
from triathlon_ros.fewshot.predictor import ExampleMatcher
from triathlon_ros.fewshot.views import TaskFolder, locked, view_files
from triathlon_ros.frames.crop import upright
from triathlon_ros.frames.intrinsics import project
from triathlon_ros.recognition.classifier import label_answer

BOX = Box(20, 10, 110, 100)


@pytest.fixture(scope='module')
def engine_owner():
    toolbox = Toolbox([], 'cpu')
    return toolbox, toolbox.encoder(toolbox.blank_task('any', 'object'))


@pytest.fixture
def root(tmp_path):
    return tmp_path / 'home' / 'taught'


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def start(root, warnings, engine_owner, monkeypatch):
    """A toolbox on the folder. All of them share an engine, which only saves time."""
    owner, _ = engine_owner
    monkeypatch.setattr('triathlon_ros.toolbox.load_backbone', lambda _: owner._streams.backbone)
    monkeypatch.setattr('triathlon_ros.toolbox.create_engine', lambda *_: owner.engine)
    monkeypatch.setattr('triathlon_ros.toolbox.Streams', lambda *_: owner._streams)
    return lambda *tasks, **more: Toolbox(
        tasks, 'cpu', teach_folder=root, warn=warnings.append, **more
    )


def teach(toolbox, label, seed, task='things'):
    return toolbox.teach(make_frame(seed), task, label, BOX)


def views(toolbox, task='things'):
    examples = toolbox.tasks[task].examples
    return {label: len(each) for label, each in examples.by_label.items()} if examples else {}


def test_a_name_is_asked_as_it_was_taught_in_any_spelling(start):
    toolbox = start()
    teach(toolbox, 'red_mug', 1, task='things')
    teach(toolbox, 'Red Mug', 2, task='Things')
    (answer,) = toolbox.answer(make_frame(1), [Question('Things', BOX, label='RED mug')])
    assert (answer.task, answer.label) == ('things', 'red_mug')
    toolbox.unload('THINGS')
    assert not toolbox.tasks
    assert toolbox.load('Things').name == 'things'
    assert views(toolbox) == {'red_mug': 2}


def undo(message):
    subprocess.run(message.split('`')[1], shell=True, check=True)


def named(toolbox, seed, task='things'):
    return toolbox.classify_object(make_frame(seed), BOX, task).label


def test_the_next_question_and_the_next_start_know_a_label(start, root, warnings):
    toolbox = start()
    assert not root.exists()
    first = teach(toolbox, 'mug', 1)
    assert (first.task, first.views, first.resembles, first.box) == ('things', 1, '', BOX)
    assert np.array_equal(first.crop, make_frame(1).color[10:110, 20:130])
    assert named(toolbox, 1) == 'mug'
    assert teach(toolbox, 'can', 2).views == 1
    assert teach(toolbox, ' MUG ', 3, 'Things').views == 2
    twin = teach(toolbox, 'twin', 3)
    assert twin.resembles == 'mug' and "looks like 'mug'" in twin.message

    again = start()
    assert views(again) == {'can': 1, 'mug': 2, 'twin': 1} and not warnings
    assert named(again, 2) == 'can'
    assert not toolbox.defaults and not again.defaults
    again.unload('things')
    assert again.load('things').info.labels == ('can', 'mug', 'twin')


def test_names_stay_text_and_stay_inside(start, root, tmp_path):
    names = ['../../out', '..', '/etc/x', '.hidden', 'a%2Fb', 'a/b', "Zoë's 杯 $(x)", '杯' * 80]
    toolbox = start()
    for seed, name in enumerate(names):
        teach(toolbox, name, seed, task=name)
    assert {name: task.info.labels for name, task in start().tasks.items()} == {
        name: (name,) for name in names
    }
    files = [path for path in tmp_path.rglob('*') if path.is_file()]
    assert {len(path.relative_to(root).parts) for path in files} == {4}
    for name in ('', '  ', 'x' * 81, '😀' * 70, 'a\nb', 'a\0b', '\u200b', '\udc80', None):
        for task, label in ((name, 'mug'), ('things', name)):
            with pytest.raises(BadInput, match=r'needs a name|too long|printable'):
                teach(toolbox, label, 0, task)
    assert len(toolbox.tasks) == len(names)
    for typed in ('tea\u3000cup', 'tea\xa0cup', 'a\u200cb'):
        teach(toolbox, typed, 0)
    assert views(start()) == {'a\u200cb': 1, 'tea cup': 2}


def test_a_trained_task_gains_labels_and_keeps_its_file(start, small_tasks, tmp_path, warnings):
    file = shutil.copy(small_tasks / 'object.safetensors', tmp_path / 'stock.safetensors')
    before, toolbox = file.read_bytes(), start(file)
    trained, answer = toolbox.tasks['stock'].info.labels, toolbox.ask('stock', make_frame(1), BOX)
    teach(toolbox, 'mug', 1, 'stock')
    assert named(toolbox, 1, '') == 'mug' and file.read_bytes() == before
    toolbox.unload('stock')
    with pytest.raises(UnknownTask, match='wait for'):
        teach(toolbox, 'mug', 2, 'stock')
    assert toolbox.load(file).info.labels == (*trained, 'mug')

    without = start()
    assert not without.tasks and "wait for the task 'stock'" in warnings[0]
    without.load(file)
    assert named(without, 1, 'stock') == 'mug'
    with pytest.raises(BadInput, match="can't be forgotten"):
        without.forget('stock', trained[0])
    teach(without, trained[0], 2, 'stock')
    assert 'stays a label' in without.forget('stock', trained[0]).message
    assert without.forget('stock', 'Mug').views == 1
    assert scores(without.ask('stock', make_frame(1), BOX)) == scores(answer)


def test_forgetting_the_last_label_ends_the_task_and_can_be_undone(start):
    toolbox = start()
    teach(toolbox, "Zoë's mug", 1)
    teach(toolbox, "Zoë's mug", 2)
    with pytest.raises(BadInput, match="no label 'can'; it was taught: Zoë's mug"):
        toolbox.forget('things', 'can')
    with pytest.raises(UnknownTask):
        toolbox.forget('thongs', 'can')
    forgotten = toolbox.forget('things', "zoë's mug")
    assert forgotten.views == 2 and not toolbox.tasks and not start().tasks
    undo(forgotten.message)
    toolbox.load('things')
    assert views(toolbox) == {"Zoë's mug": 2}


def test_forgetting_a_label_again_keeps_what_was_forgotten_before(start):
    toolbox, messages = start(), []
    for seeds in ([1, 2], [3]):
        for seed in seeds:
            teach(toolbox, 'mug', seed)
        messages.append(toolbox.forget('things', 'mug').message)
    teach(toolbox, 'mug', 4)
    undo(messages[0])
    toolbox.load('things')
    assert views(toolbox) == {'mug': 3}


def test_folders_may_be_renamed_by_hand(start, root, warnings):
    toolbox, things = start(), root / 'things'
    for seed, label in enumerate(['mug', 'mgu', 'can', 'cna']):
        teach(toolbox, label, seed)
    (things / 'mgu').rename(things / 'Mug')
    next((things / 'mug').iterdir()).rename(things / 'mug/front')
    shutil.move(things / 'cna', things / 'can')
    toolbox.load('things')
    assert views(toolbox) == {'Mug': 2, 'can': 1} and 'can/cna' in warnings[0]
    forgotten = toolbox.forget('things', 'mug')
    assert forgotten.views == 2 and views(toolbox) == {'can': 1}
    undo(forgotten.message)
    assert views(start()) == {'mug': 2, 'can': 1}


def test_a_new_task_and_a_view_of_something_else_are_pointed_out(start):
    toolbox, frame = start(), make_frame(1)
    red = replace(frame, color=frame.color * np.uint8([1, 0, 0]) | np.uint8([64, 0, 0]))
    first, second = (teach(toolbox, 'mug', 1).message for _ in range(2))
    assert 'task is new' in first and 'task is new' not in second
    assert 'unlike' not in first + second
    assert 'unlike the others' in toolbox.teach(red, 'things', 'mug', Box(60, 40, 30, 60)).message


@pytest.mark.parametrize(('present', 'label', 'used'), [(0.5, 'lab', 5), (0.05, None, 1)])
def test_earlier_views_do_not_carry_a_taught_room_into_another(
    start, monkeypatch, present, label, used
):
    toolbox, (frame, *earlier) = start(), [make_frame(seed) for seed in range(5)]
    toolbox.teach(frame, 'places', 'lab', kind='scene')

    def scored(_, query):
        score = present if query.seen.frame is frame else 0.99
        return label_answer(query, ['lab'], np.array([score]), '')

    monkeypatch.setattr(ExampleMatcher, 'answer', scored)
    answer = toolbox.classify_scene(frame, 'places', earlier=earlier)
    assert (answer.label, answer.views) == (label, used)


def test_a_view_that_would_mislead_is_refused_and_leaves_nothing(start, root, small_tasks):
    toolbox, frame = start(small_tasks / 'pose.safetensors'), make_frame(1, (320, 240))
    blurred = replace(frame, color=cv2.GaussianBlur(frame.color, (0, 0), 9))
    blank = replace(frame, color=np.full_like(frame.color, 128))
    for shown, task, box, kind, cause in [
        (blank, 'things', frame.whole, '', 'no detail'),
        (blank, 'places', None, 'scene', 'no detail'),
        (replace(frame, color=frame.color // 8), 'things', frame.whole, '', 'dark'),
        (blurred, 'things', frame.whole, '', 'blurred'),
        (frame, 'things', Box(300, 0, 50, 50), '', 'outside'),
        (frame, 'things', (1, 2, 3, 4), '', 'must be Box'),
        (frame, 'places', BOX, 'scene', 'takes no box'),
        (frame, 'pose', BOX, '', 'takes no scans'),
        (frame, 'things', BOX, 'detect', 'of kind detect'),
        (frame, 'Object', BOX, '', "isn't loaded"),
    ]:
        with pytest.raises(TriathlonError, match=cause):
            toolbox.teach(shown, task, 'mug', box, kind)
    assert not root.exists() and [*toolbox.tasks] == ['pose']
    teach(toolbox, 'mug', 1)
    with pytest.raises(BadInput, match='of kind object, not scene'):
        start().teach(frame, 'things', 'hall', kind='Scene')


def test_limits(start, monkeypatch):
    monkeypatch.setattr('triathlon_ros.fewshot.store.MAX_TASKS', 1)
    monkeypatch.setattr('triathlon_ros.fewshot.task.MAX_VIEWS_A_LABEL', 2)
    toolbox = start()
    for seed, label in enumerate(['mug', 'mug', 'can']):
        teach(toolbox, label, seed)
    with pytest.raises(BadInput, match='at most 2 views'):
        teach(toolbox, 'mug', 3)
    with pytest.raises(BadInput, match='the limit'):
        teach(toolbox, 'mug', 3, 'more')
    assert views(start()) == {'mug': 2, 'can': 1}
    monkeypatch.setattr('triathlon_ros.fewshot.task.MAX_VIEWS_A_LABEL', 1)
    assert views(start()) == {'mug': 2, 'can': 1}
    for label in ('mug', 'can'):
        toolbox.forget('things', label)
    assert teach(toolbox, 'mug', 3, 'more').views == 1


def test_labels_joined_past_the_limit_keep_every_view(start, root, warnings):
    toolbox = start()
    teach(toolbox, 'mug', 1)
    teach(toolbox, 'cup', 2)
    teach(toolbox, 'can', 3)
    (view,) = (root / 'things/mug').iterdir()
    for number in range(499):
        shutil.copytree(view, view.with_name(f'view_{number}'))
    shutil.move(next((root / 'things/cup').iterdir()), root / 'things/mug')
    for each in (toolbox, start()):
        with pytest.raises(BadInput, match='at most 500 views'):
            teach(each, 'mug', 4)
        each.load('things')
        assert views(each) == {'mug': 501, 'can': 1} and named(each, 1) == 'mug'
    assert teach(toolbox, 'can', 5).views == 2
    assert views(start()) == {'mug': 501, 'can': 2} and not warnings


def test_every_forgotten_label_can_be_brought_back(start):
    toolbox, labels = start(), [f'thing {number}' for number in range(25)]
    for label in labels:
        teach(toolbox, label, 1)
    for message in [toolbox.forget('things', label).message for label in labels]:
        undo(message)
    assert views(start()) == dict.fromkeys(labels, 1)


def test_a_full_disk_fails_one_view_and_nothing_else(start, root):
    toolbox, limits = start(), resource.getrlimit(resource.RLIMIT_FSIZE)
    teach(toolbox, 'mug', 1)
    files = {*root.rglob('*')}
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        for task in ('things', 'others'):
            with pytest.raises(TriathlonError, match="can't be written: File too large"):
                teach(toolbox, 'can', 2, task)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {*root.rglob('*')} == files and [*toolbox.tasks] == ['things']
    assert views(toolbox) == views(start()) == {'mug': 1}
    assert teach(toolbox, 'can', 2).views == 1


@pytest.mark.filterwarnings('ignore:.*fork.*:DeprecationWarning')
@pytest.mark.parametrize('change', ['add', 'forget'])
def test_a_kill_before_any_step_on_disk_leaves_all_or_nothing(tmp_path, change):
    files = view_files(make_frame(), BOX, 'object', False)

    def die_at(step):
        steps = itertools.count()

        def hook(frame, event, called):
            is_io = event == 'c_call' and (called.__module__ == 'posix' or 'write' in str(called))
            if is_io and called.__name__ != 'fspath' and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.setprofile(hook)

    def counts(task):
        task.refresh()
        assert not task.faults
        return len(task.views.get('mug', ())), len(task.views.get('can', ()))

    left, first = set(), TaskFolder(tmp_path / 'first/things')
    first.add('mug', files)
    first.add('mug', files)
    for step in itertools.count():
        task = TaskFolder(shutil.copytree(first.path, tmp_path / str(step) / 'things'))
        task.refresh()
        if not (child := os.fork()):
            try:
                die_at(step)
                with locked(task.path.parent):
                    task.add('can', files) if change == 'add' else task.forget('mug')
            finally:
                os._exit(0)
        was_killed = os.waitpid(child, 0)[1]
        left.add(before := counts(task := TaskFolder(task.path)))
        with locked(task.path.parent):
            task.add('can', files)
        assert counts(task)[1] == before[1] + 1
        assert not any((task.path.parent / folder.WRITING).iterdir())
        if not was_killed:
            break
    assert step > 5 and left == {(2, 0), (2, 1) if change == 'add' else (0, 0)}


def test_a_damaged_file_costs_its_view_and_is_reported(start, root, warnings):
    toolbox = start()
    for seed in range(6):
        teach(toolbox, 'mug', seed)
    a, b, c, d, e, _ = sorted((root / 'things/mug').iterdir())
    (a / 'view.json').write_text('{"kind": "obj')
    os.truncate(b / 'color.jpg', 500)
    (c / 'depth.png').unlink()
    (d / 'color.jpg').write_bytes(bytes((d / 'color.jpg').stat().st_size))
    for cache in (*d.glob('.example*'), *e.glob('.example*')):
        cache.write_bytes(bytes(cache.stat().st_size))
    again = start()
    assert views(again) == {'mug': 2} and named(again, 4) == 'mug'
    assert teach(again, 'mug', 7).views == 3
    assert [view.name in text for view, text in zip((a, b, c, d), warnings, strict=True)] == [1] * 4


def test_examples_are_made_again_only_when_the_stream_changes(start, root, monkeypatch):
    frame, sideways = make_frame(1), upright(make_frame(1), BOX, 3)
    start(camera_rotation=90).teach(sideways[0], 'things', 'mug', sideways[1])
    remade, remake = [], ViewEncoder.example
    monkeypatch.setattr(ViewEncoder, 'example', lambda *args: remade.append(1) or remake(*args))
    start()
    assert not remade
    (cache,) = root.rglob('.example*')
    cache.rename(cache.with_name('.example_of_another_stream'))
    assert start().classify_object(frame, BOX, 'things').label == 'mug'
    start()
    assert remade == [1]


def test_an_upright_lens_sees_each_point_where_its_pixel_went():
    intrinsics = Intrinsics(130, 120, 70, 65, (0.1, -0.05, 0.02, -0.03, 0.01))
    turned, _ = upright(Frame(make_frame().color, None, intrinsics), BOX, 1)
    ((x, y),) = project(intrinsics, np.array([[0.3, 0.2, 1]]))
    assert np.allclose(project(turned.intrinsics, np.array([[-0.2, 0.3, 1]])), [[119 - y, x]])


def test_two_toolboxes_on_one_folder_lose_nothing(start, root, monkeypatch):
    one, other = start(), start()
    threads = [
        threading.Thread(target=lambda t=t, n=n: [teach(t, name, 1) for name in ('mug', n, 'Mug')])
        for t, n in ((one, 'can'), (other, 'cup'))
    ]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert views(start()) == {'mug': 4, 'can': 1, 'cup': 1}
    assert one.forget('things', 'mug').views == 4
    assert teach(other, 'mug', 2).views == 1
    assert views(other) == {'mug': 1, 'can': 1, 'cup': 1}

    monkeypatch.setattr(folder, 'LOCK_TIMEOUT', 0.05)
    fcntl.flock(descriptor := os.open(root, os.O_RDONLY), fcntl.LOCK_EX)
    with pytest.raises(Busy):
        teach(one, 'mug', 3)
    os.close(descriptor)


def test_the_views_are_a_data_set(start, root):
    toolbox = start()
    for seed, label in enumerate(['a/b', 'a/b', 'can']):
        teach(toolbox, label, seed)
    samples = read_dataset(root / 'things', 'object').train
    assert [(each.label, each.box) for each in samples] == [('a/b', BOX)] * 2 + [('can', BOX)]
    frame, truth = samples[2].source.load(), make_frame(2)
    assert frame.intrinsics == truth.intrinsics and np.array_equal(frame.depth, truth.depth)
    assert np.abs(frame.color.astype(int) - truth.color).mean() < 3
    for wrong in (root, root / 'things/can'):
        with pytest.raises(BadData, match='give the folder of'):
            read_dataset(wrong, 'object')
