"""Average precision, on cases that can be worked out by hand."""

import numpy as np
import pytest

from triathlon_ros.evaluation import matching
from triathlon_ros.tasks.heads import Found

pytest.importorskip('pycocotools')
HERE, THERE, NEAR, OFF = [0, 0, 10, 10], [50, 50, 10, 10], [3, 0, 10, 10], [4, 0, 10, 10]


def found(*rows):
    labels, scores, boxes = zip(*rows, strict=True) if rows else ((), (), ())
    return Found(np.array(labels, int), np.array(scores), np.reshape(boxes, (-1, 4)))


def wanted(*rows):
    labels, boxes, is_crowd = zip(*rows, strict=True)
    return matching.Wanted(np.array(labels), np.array(boxes), np.array(is_crowd))


@pytest.mark.parametrize(
    ('answers', 'expected'),
    [
        ([(0, 0.9, NEAR)], 100),
        ([(0, 0.9, OFF)], 0),
        ([(1, 0.9, HERE)], 0),
        ([], 0),
        ([(0, 0.9, [20, 20, 9, 9]), (0, 0.8, HERE)], 50),
        ([(0, 0.9, THERE), (0, 0.8, HERE), (0, 0.7, HERE)], 100),  # The first is on the crowd.
    ],
)
def test_one_thing_and_a_crowd(answers, expected):
    truth = wanted((0, HERE, False), (0, THERE, True))
    assert matching.match([found(*answers)], [truth], 2).precisions == {0: expected}


def test_resampling_gives_what_repeating_the_frames_gives():
    rng = np.random.default_rng(0)
    truths = [wanted((0, HERE, False), (frame % 3, THERE, False)) for frame in range(9)]
    places = [HERE, THERE, OFF]
    answers = [
        found(*((rng.integers(3), rng.random(), places[rng.integers(3)]) for _ in range(6)))
        for _ in truths
    ]
    repeats = rng.integers(0, 3, 9)
    chosen = np.repeat(range(9), repeats)
    expected = matching.match([answers[i] for i in chosen], [truths[i] for i in chosen], 3)
    resampled = matching.match(answers, truths, 3).resampled(repeats)
    assert 0 < resampled == pytest.approx(expected.mean_precision, abs=0.02)
