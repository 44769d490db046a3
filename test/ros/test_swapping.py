import pytest

from support.live import Robot
from support.pictures import make_frame
from support.tasks import make_detector, make_task, scores
from triathlon_ros.ros.conversions import SERVICES, status_name
from triathlon_ros.ros.messages import frame_message
from triathlon_ros.srv import ListTasks, LoadTask, UnloadTask
from triathlon_ros.tasks.task_file import write_task

FRAME = frame_message(make_frame())


@pytest.fixture(scope='module')
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp('swaps')


@pytest.fixture(scope='module')
def robot(node, small_tasks, folder):
    with Robot(node, tasks=small_tasks / 'object.safetensors', task_folders=[folder]) as robot:
        yield robot


def test_load_list_unload(robot, folder, backbone):
    before = robot.ask('object', frame=FRAME)
    task = make_task(backbone, labels=['nut', 'bolt'])
    write_task(task, folder / 'parts.safetensors')
    loaded = robot.call(LoadTask, 'load_task', task='parts').task
    assert (loaded.labels, loaded.modality, loaded.accuracy) == (['nut', 'bolt'], 'rgb', 50)
    assert (loaded.size, loaded.is_default) == (task.size, False)
    assert loaded in robot.call(ListTasks, 'list_tasks').tasks
    assert set(scores(robot.ask('object', task='parts', frame=FRAME))) == {'nut', 'bolt'}
    for expected in ('OK', 'UNKNOWN_TASK'):
        assert status_name(robot.call(UnloadTask, 'unload_task', task='parts')) == expected
    assert status_name(robot.ask('object', task='parts', frame=FRAME)) == 'UNKNOWN_TASK'
    assert robot.ask('object', frame=FRAME) == before


def test_calls_during_a_swap_get_the_old_task_or_the_new_whole(robot, folder, backbone):
    def ask():
        return robot.start(*SERVICES['object'], task='live', frame=FRAME)

    path = folder / 'live.safetensors'
    write_task(make_task(backbone, seed=1, labels=['old']), path)
    robot.call(LoadTask, 'load_task', task=str(path))
    old = ask().result()
    write_task(make_task(backbone, seed=2, labels=['new']), path)
    swap, replies = robot.start(LoadTask, 'load_task', task='live'), []
    while not swap.done():
        replies += [each.result() for each in [ask() for _ in range(4)]]
    new = ask().result()
    assert set(scores(new)) == {'new'} and all(reply in (old, new) for reply in replies)

    path.write_bytes(path.read_bytes()[:-9])
    refusal = robot.call(LoadTask, 'load_task', task='live')
    assert status_name(refusal) == 'BAD_REQUEST' and 'live.safetensors' in refusal.status.message
    in_flight = [ask() for _ in range(10)]
    # Requests are taken in order, so once this one is refused, those have begun.
    robot.ask('object', task='absent')
    robot.call(UnloadTask, 'unload_task', task='live')
    assert [future.result() for future in in_flight] == [new] * 10


def test_a_detector_is_swapped_too(robot, folder, backbone):
    def found(task):
        write_task(task, folder / 'finder.safetensors')
        robot.call(LoadTask, 'load_task', task='finder')
        return robot.ask('detect', task='finder', frame=FRAME).detections

    before, first = robot.ask('object', frame=FRAME), found(make_detector(backbone))
    assert first and found(make_detector(backbone, masks=7)) != first
    assert found(make_detector(backbone)) == first
    assert robot.ask('object', frame=FRAME) == before


def test_a_good_file_outside_the_task_folders_is_not_read(robot, small_tasks):
    for name in (str(small_tasks / 'pose.safetensors'), f'../{small_tasks.name}/pose'):
        reply = robot.call(LoadTask, 'load_task', task=name)
        assert status_name(reply) == 'UNKNOWN_TASK' and 'task folder' in reply.status.message
