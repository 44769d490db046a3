"""Passes that run beside the checks: the same answers, whichever thread gets to them."""

import multiprocessing
import threading

import numpy as np
import pytest

from support.pictures import make_frame
from triathlon_ros import Box, Frame, Question, Toolbox
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.crop import crop_color, crop_depth
from triathlon_ros.scheduler import Backlog


def test_the_caller_takes_back_what_a_busy_helper_has_not_begun():
    backlog, release, began = Backlog(), threading.Event(), threading.Event()
    backlog.offer('slow', lambda: began.set() or release.wait(30))
    assert began.wait(30)
    backlog.offer('quick', threading.current_thread)
    backlog.offer('last', release.set)
    assert backlog['quick'] is threading.current_thread()
    assert backlog['slow'] is True  # Only since it did the last one instead of waiting.


def test_an_error_reaches_each_caller_that_wants_the_result_and_no_other():
    backlog, release = Backlog(), threading.Event()
    backlog.offer('sound', lambda: release.wait(0.2) or 1)
    backlog.offer('broken', lambda: 1 / 0)
    assert backlog['sound'] == 1
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            backlog['broken']


def _in_a_child():
    began = threading.Event()
    Backlog().offer('', began.set)
    raise SystemExit(7 * began.wait(20))


@pytest.mark.filterwarnings('ignore:.*fork')
def test_a_forked_process_has_a_helper_of_its_own():
    Backlog().offer('', list)
    child = multiprocessing.get_context('fork').Process(target=_in_a_child, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 7


def test_questions_together_get_the_answers_that_they_get_alone():
    toolbox, frame = Toolbox(['object', 'scene'], 'cpu'), make_frame()
    boxes = [Box(5 * n, 10, 60, 70) for n in range(6)]
    questions = [Question('scene'), *(Question('object', box) for box in boxes)]
    *together, outside = toolbox.answer(frame, [*questions, Question('object', Box(9999, 0, 9, 9))])
    assert together == [toolbox.answer(frame, [each])[0] for each in questions]
    assert isinstance(outside, BadInput)


def test_a_large_frame_gives_nearly_the_crop_of_a_small_one():
    small = make_frame(size=(160, 120))
    large = Frame(*(np.repeat(np.repeat(x, 12, 0), 12, 1) for x in (small.color, small.depth)))
    for crop, tolerance in ((crop_color, 1), (crop_depth, 1e-3)):
        expected, got = (crop(each, each.whole, (80, 60)) for each in (small, large))
        np.testing.assert_allclose(got.astype(float), expected, atol=tolerance)


def test_a_frame_never_shares_depth_that_its_caller_can_change():
    color, depth = np.zeros((4, 4, 3), np.uint8), np.ones((4, 4), np.float32)
    view = depth.view()
    view.flags.writeable = False
    frames = [Frame(color, depth), Frame(color, view)]
    depth[:] = np.nan
    assert all((frame.depth == 1).all() for frame in frames)
