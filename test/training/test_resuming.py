import json
from dataclasses import replace

import msgspec
import pytest

from support.datasets import write_bop, write_index
from triathlon_ros.datasets import read_dataset
from triathlon_ros.errors import BadInput
from triathlon_ros.tasks.task_file import read_task
from triathlon_ros.training.job import TrainingJob
from triathlon_ros.training.recipe import load_recipe
from triathlon_ros.training.train import train
from triathlon_ros.training.trainer import Trainer, is_drop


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
    assert is_drop(best, last, samples) == is_clear


def test_a_run_that_ends_badly_writes_its_best_epoch(backbone, recipe, tmp_path, monkeypatch):
    step = Trainer.step

    def ruinous_in_the_last_epoch(trainer, batch, factor):
        loss = step(trainer, batch, factor)
        if batch['epoch'][0] == 3:
            trainer.network.heads['rgb'].bias.data[0] = 1e3
        return loss

    monkeypatch.setattr(Trainer, 'step', ruinous_in_the_last_epoch)
    settings = msgspec.structs.replace(load_recipe(str(recipe), 'scene', 'rgb', 'frozen'), epochs=4)
    job = TrainingJob(
        read_dataset(write_index(tmp_path, 34), 'scene'), 'scene', 'frozen', 'rgb', settings
    )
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


def swap(first, second):
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])


def test_swapped_pictures_are_other_data(backbone, recipe, tmp_path):
    settings = load_recipe(str(recipe), 'scene', 'rgb', 'frozen')
    job = TrainingJob(
        read_dataset(write_index(tmp_path), 'scene'), 'scene', 'frozen', 'rgb', settings
    )
    with pytest.raises(KeyboardInterrupt):
        train(job, backbone, tmp_path / 'a.safetensors', 'cpu', stop_after(1))
    swap(tmp_path / 'rgb/0.png', tmp_path / 'rgb/1.png')
    with pytest.raises(BadInput, match='other settings or data'):
        train(job, backbone, tmp_path / 'a.safetensors', 'cpu')


def test_so_are_other_depth_masks_rotations_cameras_and_backgrounds(recipe, tmp_path):
    scene, other = write_bop(tmp_path) / 'train/000001', tmp_path / 'test/000002'
    settings, photo = load_recipe(str(recipe), 'pose', 'rgbd', 'bat'), other / 'rgb/000000.png'

    def fingerprint():
        dataset = read_dataset(tmp_path, 'pose')
        return TrainingJob(
            dataset, 'pose', 'bat', 'rgbd', settings, backgrounds=(photo,)
        ).fingerprint('')

    seen = {fingerprint(), fingerprint()}
    for file, content in [
        (scene / 'depth/000000.png', (other / 'depth/000010.png').read_bytes()),
        (scene / 'mask/000000_000000.png', photo.read_bytes()),
        (photo, (other / 'rgb/000010.png').read_bytes()),
    ]:
        file.write_bytes(content)
        seen.add(fingerprint())
    for name, change in [
        ('gt', lambda frames: frames['0'][0].update(frames['10'][0])),
        ('camera', lambda frames: frames['0'].update(depth_scale=1)),
    ]:
        change(frames := json.loads((scene / f'scene_{name}.json').read_text()))
        (scene / f'scene_{name}.json').write_text(json.dumps(frames))
        seen.add(fingerprint())
    assert len(seen) == 6
