"""A scene asked about from several views."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from support.pictures import make_frame
from support.tasks import scores
from triathlon_ros import Question, Toolbox
from triathlon_ros.camera.recent_views import RecentViews
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import SECOND
from triathlon_ros.recognition.multiview import averaged
from triathlon_ros.tasks.answer import Answer, Hypothesis

HERE, THERE, YONDER = (make_frame(seed) for seed in range(3))
DARK = replace(HERE, color=np.zeros_like(HERE.color))


@pytest.fixture(scope='module')
def toolbox(small_tasks):
    return Toolbox(small_tasks, 'cpu', check_depth=False)


def said(**by_label):
    return Answer('scene', 'rgb', 0, '', tuple(Hypothesis(*each) for each in by_label.items()))


def test_each_different_and_usable_view_counts_once(toolbox):
    dimmer = replace(THERE, color=(THERE.color * 0.8).astype(np.uint8))
    answer = toolbox.classify_scene(HERE, earlier=[HERE, THERE, DARK, dimmer])
    first, second = (scores(toolbox.classify_scene(frame)) for frame in (HERE, THERE))
    assert answer.views == 2
    assert scores(answer) == pytest.approx({n: (first[n] + second[n]) / 2 for n in first})


def test_no_more_views_are_used_than_were_asked_for(toolbox):
    questions = [Question('scene', views=count) for count in (0, 2, 8)]
    assert [each.views for each in toolbox.answer(HERE, questions, [THERE, YONDER])] == [1, 2, 3]


def test_earlier_views_do_not_answer_for_a_covered_camera(toolbox):
    assert not toolbox.classify_scene(DARK, earlier=[HERE, THERE]).recognized


def test_earlier_views_outvote_a_doubtful_one_but_not_a_sure_one():
    earlier = [said(kitchen=0.9, office=0.1)] * 3
    assert averaged([said(office=0.6, kitchen=0.4), *earlier], 0.5, '').label == 'kitchen'
    assert 'shows office' in averaged([said(office=0.9, kitchen=0.1), *earlier], 0.5, '').refusal
    assert 'below' in averaged([said(office=0.6, kitchen=0.4), *earlier], 0.8, '').refusal


@pytest.mark.parametrize('question', [Question('object', views=2), Question('scene', views=9)])
def test_views_are_few_and_for_scenes(toolbox, question):
    assert isinstance(toolbox.answer(HERE, [question])[0], BadInput)


def test_kept_views_are_small_recent_and_from_after_not_before():
    views = RecentViews()
    for second, seed in enumerate([0, 1, 1, 2], 100):
        frame, time = make_frame(seed, (640, 480), second * SECOND), second * SECOND
        views.note(SimpleNamespace(frame=lambda with_depth=True, f=frame: f), time, time)

    def kept(now, not_before=0, frame=HERE):
        frames = views.before(frame, now * SECOND, not_before * SECOND)
        return [each.stamp // SECOND for each in frames]

    assert kept(104) == [103, 101, 100]
    assert kept(104, not_before=101) == [103, 101]
    assert kept(117) == [103]
    assert kept(104, frame=replace(HERE, frame_id='another')) == []
    assert views.before(HERE, 104 * SECOND, 0)[0].size == (320, 240)
