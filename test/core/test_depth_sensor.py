import numpy as np
import pytest
from numpy.random import default_rng

from simulation.sensor import sense_depth


def sensed(depth, quality, **options):
    """By 20 sensors of that quality, with NaN for no reading."""
    all_ = [sense_depth(depth, 600, default_rng(seed), quality, **options) for seed in range(20)]
    return np.where(np.array(all_) > 0, all_, np.nan)


def wall(metres):
    return np.full((120, 160), metres, np.float32)


def test_error_grows_with_distance_and_a_poorer_sensor_but_has_no_bias():
    good, poor, far = (sensed(wall(z), q) - z for z, q in ((0.5, 1), (0.5, 0), (1.0, 0)))
    assert np.nanstd(good) < 0.001 < np.nanstd(poor) < 0.004
    assert np.nanstd(far) == pytest.approx(4 * np.nanstd(poor), rel=0.15)
    assert abs(np.nanmean(poor)) < 0.001


def test_a_poor_sensor_rounds_a_low_step_off():
    depth = wall(0.45)
    depth[:, 80:] -= 0.016
    good, poor = (np.nanmean(sensed(depth, quality), axis=(0, 1)) for quality in (1, 0))
    assert poor[60] - poor[100] == pytest.approx(0.016, abs=0.002)
    assert poor[77] - poor[82] < 0.009
    assert good[77] - good[82] > 0.015


def test_a_near_object_casts_a_shadow_to_one_side():
    depth = wall(1)
    depth[:, 60:100] = 0.4
    lost = np.isnan(sensed(depth, 1))[:, 10:-10]
    left, right = lost[..., 54].mean(axis=1) > 0.9, lost[..., 105].mean(axis=1) > 0.9
    assert (left != right).all()


def test_the_gap_between_packed_boxes_closes():
    depth = wall(0.5)
    depth[:, 80:82] = 0.56
    assert np.nanmax(sensed(depth, 1)) < 0.505


def test_the_input_is_kept_and_nothing_stays_nothing():
    depth = wall(0)
    measured = sense_depth(depth, 300, default_rng(0), ids=np.zeros(depth.shape, np.uint16))
    assert measured.dtype == np.float32
    assert not measured.any() and not depth.any()
