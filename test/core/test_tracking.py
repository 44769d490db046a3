"""Ids and poses from frame to frame."""

import json
import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest

pytest.importorskip('embreex')

from speed.scenes import TASK, ids_of, staged
from support import scenes, wire
from support.bags import write_bag
from support.scenes import BLUE, RED, YELLOW, can, mug, on_table
from support.tasks import make_detector
from triathlon_ros import Answer, Detection, Frame, Intrinsics, Toolbox, Tracker
from triathlon_ros.datasets import bop
from triathlon_ros.datasets.meshes import read_models
from triathlon_ros.errors import BadInput, MissingDepth, TriathlonError, UnknownTask
from triathlon_ros.frames.transforms import RigidTransform, angle_between, from_quaternion
from triathlon_ros.geometry.layout import layout_of
from triathlon_ros.rendering.tugboat import tugboat
from triathlon_ros.tasks.answer import Hypothesis
from triathlon_ros.tasks.object_model import Symmetry
from triathlon_ros.tasks.task_file import write_task
from triathlon_ros.tracking import poses as search
from triathlon_ros.tracking.tracks import MEMORY
from triathlon_ros.training.teach_meshes import taught_task

TENTH = 10**8
SHAPES = {'printed': can(RED, BLUE, YELLOW), 'plain': can().apply_scale((1.4, 1.4, 0.6))}
# Far out of the picture, which leaves the table bare.
NOTHING = on_table(mug(), place=(0, 5)).frame


class ByDepth(Toolbox):
    """Its `tabletop` gives whatever rises from the table, so that no network's luck counts."""

    def _answer(self, seen, question):
        if question.task != 'tabletop':
            return super()._answer(seen, question)
        layout = layout_of(seen)
        pieces = (layout.pieces == n for n in np.flatnonzero(layout.piece_sizes[1:] >= 24) + 1)
        raised = (each for each in pieces if layout.height_map.is_raised[each].mean() > 0.6)
        boxes = [layout.cloud.in_frame(*cv2.boundingRect(each.view(np.uint8))) for each in raised]
        things = tuple(Detection('thing', 0.9, box, seen.position(box)[0]) for box in boxes)
        return Answer('tabletop', 'depth', seen.frame.stamp, seen.frame.frame_id, detections=things)


@pytest.fixture(scope='module')
def film(tmp_path_factory):
    return staged(tmp_path_factory.mktemp('film'), None, rate=10)


@pytest.fixture(scope='module')
def toolbox(film, backbone, small_tasks, tmp_path_factory):
    folder = tmp_path_factory.mktemp('cans')
    for label, shape in SHAPES.items():
        shape.export(folder / f'{label}.ply')
    write_task(taught_task(read_models(folder), backbone.id), file := folder / 'cans.safetensors')
    return ByDepth([film[0], file, 'tabletop', small_tasks / 'object.safetensors'], 'cpu')


def run(tracker, frames, first=1):
    stamped = (replace(frame, stamp=n * TENTH) for n, frame in enumerate(frames, first))
    return [tracker.update(frame) for frame in stamped]


def ids(answers):
    return [[found.id for found in answer.detections] for answer in answers]


def pose_in(answer):
    (found,) = answer.detections
    return found.follow_up.pose


@pytest.mark.parametrize('task', [TASK, 'tabletop'])
def test_things_keep_their_ids_as_they_cross_turn_and_hide(toolbox, film, task):
    tracker, shots = Tracker(toolbox, task), film[1]
    answers = [tracker.update(shot.frame) for shot in shots]
    rows = ids_of(shots, answers)
    assert len({id for row in rows for id in row} - {0}) == 4
    assert all(row[0] == row[-1] != 0 and np.count_nonzero(row) >= 12 for row in rows), rows
    hiding = [
        answer for shot, answer in zip(shots, answers, strict=True) if not shot.shown[3].visible
    ]
    assert hiding and all(rows[3][0] not in seen for seen in ids(hiding))
    if task != TASK:
        return
    for shot, answer in zip(shots, answers, strict=True):
        for found in answer.detections:
            truth = shot.shown[[row[0] for row in rows].index(found.id)].placement
            pose = found.follow_up.pose
            assert found.follow_up.stamp == shot.frame.stamp and found.extent
            assert np.linalg.norm(pose.origin - truth.translation) < 0.02
            assert angle_between(from_quaternion(pose.orientation), truth.rotation) < 0.3
    assert answers[1].support and all(found.support for found in answers[-2].detections)


@pytest.mark.parametrize(
    'other',
    [
        can((40, 180, 60), (230, 230, 230)),
        can(RED, BLUE, YELLOW).apply_scale(1.15),
        can(RED, BLUE, YELLOW).apply_scale(0.85),
        can(RED, BLUE, YELLOW).apply_scale((1, 1, 0.8)),
    ],
    ids=['another print', 'larger', 'smaller', 'shorter'],
)
def test_a_pose_is_dropped_when_its_object_is_swapped(toolbox, other):
    there, tracker = on_table(SHAPES['printed']).frame, Tracker(toolbox, 'cans', label='printed')
    frames = there, there, on_table(other).frame, NOTHING, NOTHING, there, there
    (first,), *later = ids(run(tracker, frames))
    assert later[:4] == [[first], [], [], []] and later[-1] == [first]


@pytest.mark.parametrize(
    ('scores', 'shown'),
    [
        ([0, 0.6, 0, 0.6, 0.6], [0, 0, 0, 0, 1]),
        ([0.6, 0, 0, 0, 0], [1, 1, 1, 0, 0]),
        ([0, 0.95, 0, 0, 0], [0, 1, 1, 1, 1]),
    ],
)
def test_a_doubtful_find_must_be_repeated(toolbox, monkeypatch, scores, shown):
    frame, find, luck = (
        on_table(SHAPES['printed']).frame,
        search.BackgroundSearch._find,
        iter(scores),
    )

    def lucky(*arguments):
        (track,), score = find(*arguments), next(luck)
        track.fresh = replace(track.fresh, hypotheses=(Hypothesis('printed', score),))
        return [track] if score else []

    monkeypatch.setattr(search.BackgroundSearch, '_find', lucky)
    monkeypatch.setattr(search, 'PERIOD', 0)
    monkeypatch.setattr(search, 'URGENT_PERIOD', 0)
    answers = run(Tracker(toolbox, 'cans', label='printed'), [frame] * len(scores))
    assert [len(answer.detections) for answer in answers] == shown


def test_a_print_shows_a_spin_and_a_symmetric_thing_has_none(toolbox):
    for label, shape in SHAPES.items():
        seen = [on_table(shape, 0.6 + 0.12 * n, (0, 0.01 * n)) for n in range(6)]
        # The plain one is hidden for a while, so that a search finds it anew.
        frames = [each.frame for each in seen] + [NOTHING] * 3 + [seen[-1].frame] * 3
        answers = run(Tracker(toolbox, 'cans', label=label), frames)
        first, *poses = (pose_in(answers[n]) for n in (0, 5, -1))
        for pose in poses:
            if label == 'printed':
                assert seen[-1].error(pose) < 0.01
            else:
                turns = (from_quaternion(each.orientation) for each in (first, pose))
                assert angle_between(*turns) < 0.06


def test_a_trained_task_with_meshes_is_tracked_too():
    seen = [on_table(tugboat(), 0.6 + 0.1 * n, (0, 0.01 * n)) for n in range(3)]
    answers = run(Tracker(Toolbox('tugboat', 'cpu'), 'tugboat'), [each.frame for each in seen])
    assert ids(answers) == ids(answers)[:1] * 3 and seen[-1].error(pose_in(answers[-1])) < 0.008


def test_a_thing_far_from_the_lost_one_or_of_another_colour_is_new(toolbox):
    here, there = (on_table(SHAPES['printed'], place=(0, y)).frame for y in (-0.17, 0.17))
    for task in ('cans', 'tabletop'):
        first, *_, last = ids(run(Tracker(toolbox, task), [here, here, *[there] * 5]))
        assert len(first) == len(last) == 1 and first != last
    red, green = (on_table(can(color)).frame for color in (RED, (40, 180, 60)))
    first, second, swapped = ids(run(Tracker(toolbox, 'tabletop'), [red, red, green]))
    assert first == second != swapped


def test_ids_start_anew_with_another_time_camera_or_task(toolbox):
    frame = replace(on_table(mug()).frame, stamp=10 * TENTH)
    tracker, seen = Tracker(toolbox.snapshot(), 'tabletop'), []

    def is_new(**changes):
        nonlocal frame
        frame = replace(frame, **changes)
        (found,) = tracker.update(frame).detections
        seen.append(found.id)
        return seen.count(found.id) == 1

    assert is_new() and not is_new() and not is_new(stamp=11 * TENTH)
    assert is_new(stamp=TENTH) and is_new(frame_id='other') and not is_new()
    assert is_new(intrinsics=replace(scenes.LENS, fx=450, fy=450))
    tracker.toolbox.load('tabletop')
    assert is_new() and tracker.remembers(seen[-1])
    for number in range(1, 6):
        gone = replace(frame, color=NOTHING.color, depth=NOTHING.depth)
        tracker.update(replace(gone, stamp=round(number * MEMORY * 10**9)))
    assert not tracker.remembers(seen[-1]) and is_new(stamp=10**12)
    tracker.toolbox.unload('tabletop')
    with pytest.raises(UnknownTask):
        tracker.update(frame)


def test_a_name_is_kept_for_a_while_and_a_pose_never(toolbox):
    seen = [on_table(SHAPES['printed'], place=(0, 0.004 * n)) for n in range(3)]
    frames = [each.frame for each in seen]
    named = run(Tracker(toolbox, 'tabletop', 'object'), frames + frames[-1:] * 10)
    stamps = [answer.detections[0].follow_up.stamp for answer in named]
    assert stamps[:9] == [TENTH] * 9 and stamps[-1] > 10 * TENTH
    for truth, answer in zip(seen, run(Tracker(toolbox, 'tabletop', 'cans'), frames), strict=True):
        assert answer.detections[0].follow_up.stamp == answer.stamp
        assert truth.error(pose_in(answer)) < 0.008


def test_a_search_in_the_background_catches_up_with_what_moves(toolbox):
    seen = [on_table(SHAPES['printed'], place=(0, 0.03 * n - 0.1)) for n in range(7)]
    tracker = Tracker(toolbox, 'cans', background=True)
    gate = threading.Event()
    search._worker.submit(gate.wait, 60)  # The search waits behind this.
    early = run(tracker, [each.frame for each in seen[:-1]])
    assert 'still running' in early[0].refusal and not early[0].detections
    gate.set()
    search._worker.submit(int).result()
    (answer,) = run(tracker, [seen[-1].frame], first=7)
    assert answer.recognized and seen[-1].error(pose_in(answer)) < 0.008


def test_a_search_that_fails_is_no_bare_table(toolbox, monkeypatch):
    monkeypatch.setattr(search.BackgroundSearch, '_find', lambda *_: 1 / 0)
    tracker = Tracker(toolbox, 'cans', background=True)
    tracker.update(NOTHING)
    search._worker.submit(int).result()
    for _ in range(2):
        with pytest.raises(TriathlonError, match='the search failed'):
            tracker.update(NOTHING)


def test_a_pose_is_dropped_when_depth_freezes_under_another_picture(toolbox, film):
    tracker, frame = Tracker(toolbox, TASK), film[1][0].frame
    assert tracker.update(frame).detections
    elsewhere = np.ascontiguousarray(frame.color[::-1, ::-1])
    for answer in run(tracker, [replace(frame, color=elsewhere)] * 7, frame.stamp // TENTH + 1):
        assert not (answer.detections or answer.recognized)


def test_a_tracker_answers_one_frame_as_a_search_does(toolbox):
    crate = on_table(can().apply_scale((2.5, 2.5, 0.4)), place=(0, 0.15))
    held = on_table(SHAPES['plain'], place=(0, 0.15), lift=0.044)
    others = on_table(SHAPES['plain'], place=(0, -0.15)), on_table(can(RED), place=(0.1, 0))
    frame = scenes.together(crate, held, *others)
    searched, tracked = (
        toolbox.detect_objects(frame, 'cans'),
        Tracker(toolbox, 'cans').update(frame),
    )
    assert len(searched.detections) == len(tracked.detections) == 2
    assert (tracked.doubt, tracked.position_fault) == (searched.doubt, searched.position_fault)
    assert tracked.support.normal == pytest.approx(searched.support.normal, abs=0.02)
    assert tracked.support.point == pytest.approx(searched.support.point, abs=0.01)


def test_a_bad_frame_is_no_bare_table_and_costs_no_id(toolbox):
    frame, tracker = on_table(SHAPES['printed']).frame, Tracker(toolbox, 'cans')
    first = tracker.update(frame)
    for depth in (None, frame.depth * 0):
        with pytest.raises(MissingDepth):
            tracker.update(replace(frame, depth=depth))
    assert 'dark' in tracker.update(replace(frame, color=frame.color // 30)).refusal
    assert ids([tracker.update(frame)]) == ids([first])
    with pytest.raises(BadInput, match='Frame'):
        tracker.update(frame.color)
    with pytest.raises(BadInput, match='no label'):
        Tracker(toolbox, 'cans', label='cup')
    with pytest.raises(UnknownTask, match='of kind object'):
        Tracker(toolbox, 'object')


@pytest.mark.parametrize('size', [(1, 1), (40, 3), (160, 120)])
def test_any_detector_gets_ids_on_any_frames(backbone, size):
    toolbox, rng = Toolbox((), 'cpu'), np.random.default_rng(0)
    tracker = Tracker(toolbox, toolbox.load(make_detector(backbone, 'rgb')).name)
    intrinsics = Intrinsics(size[0], size[0], size[0] / 2, size[1] / 2)
    for number in range(6):
        color = rng.integers(0, 256, (*size[::-1], 3), np.uint8)
        depth = rng.uniform(0, 3, size[::-1]) if number % 2 else None
        frame = Frame(color, depth, intrinsics if number % 3 else None)
        found, plain = tracker.update(frame).detections, toolbox.detect_objects(frame).detections
        assert [each.box for each in found] == [each.box for each in plain]
        assert len({each.id for each in found} - {0}) == len(found)


def test_replay_tracks(cli, film, tmp_path):
    file, shots = film
    bag = write_bag(tmp_path / 'bag', [wire.camera(shot.frame) for shot in shots[:3]])
    words = '--tasks', file, 'tabletop', '--find', '--label', 'can', '--device', 'cpu'
    code, out, _ = cli('replay', bag, *words)
    lines = [json.loads(line) for line in out.splitlines()]
    cans = [{each['id'] for each in line['detections']} for line in lines if line['task'] == TASK]
    assert code == 0 and len(cans[0]) == 2 and cans == cans[:1] * 3
    assert all(each['id'] not in cans[0] for each in lines[1]['detections'])
    assert 'needs a pose task' in cli('replay', bag, '--tasks', 'tabletop', '--find')[2]


def test_no_object_is_lost_in_a_real_video(data, backbone):
    folder = data / 'ycb_video'
    if not folder.is_dir():
        pytest.skip(f'{folder} is missing')
    dataset, frames = bop.read(folder, min_visible=0), {}
    for sample in dataset.train + dataset.test:
        if '000001' in str(sample.source).split('/'):
            frames.setdefault(sample.source, {})[sample.label] = sample
    labels = set(next(iter(frames.values())))
    meshes = read_models(folder / 'models')
    for label in meshes.models.keys() - labels:
        del meshes.models[label]
    toolbox = Toolbox((), 'cpu')
    # The can's scan has another print than the real one, so nothing tells how it is turned.
    meshes.symmetries['master_chef_can'] = Symmetry(((1, 0, 0, 0),), ((0, 0, 1),))
    toolbox.load(replace(taught_task(meshes, backbone.id), name='ycb'))
    tracker, given = Tracker(toolbox, 'ycb'), set()
    for source, samples in frames.items():
        detections = tracker.update(source.load()).detections
        assert {found.label for found in detections} >= {label for label, _ in given}
        for found in detections:
            given.add((found.label, found.id))
            pose, truth = found.follow_up.pose, samples[found.label]
            center = toolbox.tasks['ycb'].surfaces[found.label].center
            ours = RigidTransform.of(pose.orientation, pose.origin)(center)
            assert (
                np.linalg.norm(ours - RigidTransform(truth.rotation, truth.translation)(center))
                < 0.01
            )
    # The mustard is half hidden, and depth flattens it, so it may be refused.
    assert len(frames) == 20 and len(given) == len(dict(given)) >= 3
    assert labels - dict(given).keys() <= {'mustard_bottle'}
