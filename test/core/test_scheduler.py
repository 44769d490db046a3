"""Jobs take turns at checkpoints, and stop at them."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.pictures import make_frame
from triathlon_ros import Answer, Box, Question, Toolbox
from triathlon_ros.errors import Overdue
from triathlon_ros.inference.predictor import Predictor
from triathlon_ros.scheduler import Job, Scheduler, checkpoint, unlocked_cached_property


@pytest.fixture
def scheduler():
    return Scheduler()


@pytest.fixture
def start(scheduler):
    with ThreadPoolExecutor(64) as threads:
        yield lambda lane, work: threads.submit(Job(scheduler, lane).run, work)
        scheduler.stop(Overdue('the test is over'))


def steps(log, name, count=10**6):
    def work():
        for _ in range(count):
            checkpoint()
            log.append(name)
            time.sleep(0.005)

    return work


def test_a_short_job_overtakes_long_ones_and_they_go_on(start):
    log = []
    long = [start('long', steps(log, number, 30)) for number in range(3)]
    start('short', steps(log, 'short', 2)).result(10)
    assert not long[0].done()
    long[-1].result(10)
    assert [name for name in log if name != 'short'] == [0] * 30 + [1] * 30 + [2] * 30


def test_no_lane_starves_another(start):
    log = []
    for lane in range(4):
        start(lane, steps(log, lane))
    start('finite', steps(log, 'finite', 30)).result(20)
    assert all(log.count(lane) > 5 for lane in range(4))


def test_a_repeated_short_job_does_not_wait_for_a_round_of_many_lanes(start):
    log = []
    for lane in range(60):
        start(lane, steps(log, lane))
    for _ in range(3):
        asked = len(log)
        start('short', steps(log, 'short', 2)).result(20)
        assert len(log) - asked < 100  # steps, so half a second


def test_a_job_that_was_short_before_goes_ahead_of_a_burst_that_came_after_it(scheduler, start):
    log = []
    start('short', steps([], '', 1)).result(10)
    with scheduler.lock:  # So that all wait before any has its turn.
        short = start('short', steps(log, 'short', 1))
        for lane in range(60):
            start(lane, steps(log, lane))
    short.result(10)
    assert log.index('short') < 100


def test_a_stopped_job_ends_at_its_checkpoint_and_a_queued_one_never_begins(scheduler, start):
    log = []
    jobs = [start('long', steps(log, number)) for number in range(3)]
    scheduler.stop(Overdue('too late'))
    assert [str(job.exception(10)) for job in jobs] == ['too late'] * 3
    assert set(log) <= {0} and not scheduler.queued()


def test_a_lock_that_a_paused_job_holds_stalls_nobody(start):
    lock, is_held = threading.Lock(), threading.Event()

    def work():
        with lock:
            is_held.set()
            steps([], '', 20)()

    first = start('first', work)
    is_held.wait(10)
    assert start('second', work).result(10) is first.result(10) is None


def test_questions_that_were_answered_before_a_stop_keep_their_answers(
    scheduler, small_tasks, monkeypatch
):
    toolbox, run = Toolbox(small_tasks / 'object.safetensors', 'cpu'), Predictor.run

    def run_and_stop(*arguments):
        scheduler.stop(Overdue('too late'))
        return run(*arguments)

    monkeypatch.setattr(Predictor, 'run', run_and_stop)
    questions = [Question('object', Box(x, 0, 60, 60)) for x in range(3)]
    outcomes = Job(scheduler).run(lambda: toolbox.answer(make_frame(), questions))
    assert [*map(type, outcomes)] == [Answer, Overdue, Overdue]


def test_a_frame_that_is_slow_to_decode_holds_up_no_other():
    began, may_end = threading.Event(), threading.Event()

    class Decoding:
        @unlocked_cached_property
        def waited(self):
            if began.is_set():
                return False
            began.set()
            return may_end.wait(5)

    slow = Decoding()
    (thread := threading.Thread(target=lambda: slow.waited)).start()
    began.wait()
    assert not Decoding().waited
    may_end.set()
    thread.join()
    assert slow.waited
