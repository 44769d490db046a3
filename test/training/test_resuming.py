from dataclasses import replace

import msgspec
import pytest

from support.datasets import write_index
from triathlon_ros.datasets import read_dataset
from triathlon_ros.tasks.task_file import read_task
from triathlon_ros.training.best_epoch import BestEpoch
from triathlon_ros.training.job import Job
from triathlon_ros.training.loop import Loop
from triathlon_ros.training.recipe import load_recipe
from triathlon_ros.training.train import train


def stop_after(epoch):
    def on_epoch(report):
        if report.epoch == epoch:
            raise KeyboardInterrupt

    return on_epoch


@pytest.mark.parametrize(
    ('best', 'last', 'samples', 'is_clear'),
    [(97.5, 82.5, 40, True), (97.5, 92.5, 40, False), (100, 88.9, 9, False), (80, 75, 999, True)],
)
def test_only_a_drop_beyond_the_noise_counts(best, last, samples, is_clear):
    assert BestEpoch(4, best).beats(last, samples) == is_clear


def test_a_run_that_ends_badly_writes_its_best_epoch(backbone, recipe, tmp_path, monkeypatch):
    step = Loop.step

    def ruinous_in_the_last_epoch(loop, batch, epoch, factor):
        loss = step(loop, batch, epoch, factor)
        if epoch == 3:
            loop.network.heads['rgb'].bias.data[0] = 1e3
        return loss

    monkeypatch.setattr(Loop, 'step', ruinous_in_the_last_epoch)
    settings = msgspec.structs.replace(load_recipe(str(recipe), 'scene', 'rgb', 'frozen'), epochs=4)
    job = Job(read_dataset(write_index(tmp_path, 34), 'scene'), 'scene', 'frozen', 'rgb', settings)
    whole, resumed, reports = tmp_path / 'a.safetensors', tmp_path / 'b.safetensors', []
    train(job, backbone, whole, 'cpu', reports.append)
    info, accuracies = read_task(whole).info, [report.accuracy for report in reports]
    assert info.accuracy['rgb'] == accuracies[info.training['epoch'] - 1] == max(accuracies) > 90

    for epoch in (3, 4):
        with pytest.raises(KeyboardInterrupt):
            train(job, backbone, resumed, 'cpu', stop_after(epoch))
    train(job, backbone, resumed, 'cpu')
    assert resumed.read_bytes() == whole.read_bytes()

    job = replace(job, recipe=msgspec.structs.replace(settings, keep_best=False))
    assert train(job, backbone, whole, 'cpu').info.accuracy['rgb'] == accuracies[-1] == 50
    assert not any(load_recipe(n, 'scene', 'rgb', 'bat').keep_best for n in ('thesis', 'quick'))
