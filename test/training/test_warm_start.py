from dataclasses import replace

import msgspec
import pytest

from support.datasets import write_index
from support.tasks import make_task
from triathlon_ros.datasets import read_dataset
from triathlon_ros.errors import BadData
from triathlon_ros.training.job import TrainingJob
from triathlon_ros.training.preparation import prepare
from triathlon_ros.training.recipe import load_recipe
from triathlon_ros.training.train import train


@pytest.fixture
def job(recipe, tmp_path):
    settings = load_recipe(str(recipe), 'scene', 'rgb', 'frozen')
    return TrainingJob(
        read_dataset(write_index(tmp_path, 26), 'scene'), 'scene', 'frozen', 'rgb', settings
    )


def with_samples(job, samples):
    return replace(job, dataset=replace(job.dataset, train=samples))


def groups(examples):
    return {sample.group for sample in examples.samples}


def test_a_label_that_the_start_lacks_is_validated(backbone, job, tmp_path):
    first = with_samples(job, job.dataset.train[:32])
    start = train(first, backbone, tmp_path / 'a.safetensors', 'cpu')
    added = [replace(sample, label='new') for sample in job.dataset.train[32:]]
    second = with_samples(replace(job, start=start), first.dataset.train + added)
    validation = prepare(second)[1].validation
    assert {sample.label for sample in validation.samples} == {'across', 'down', 'new'}
    assert not groups(validation) & groups(prepare(first)[1].training)


def test_a_start_of_format_1_or_2_keeps_its_validation_unseen(backbone, job):
    """Those files list no validation groups."""
    _, split = prepare(job)
    training = {'recipe': {'validation_share': 0.25}, **split.record()}
    task = make_task(backbone, 'scene', labels=job.labels)
    start = replace(task, info=replace(task.info, training=training))
    wider = replace(job, recipe=msgspec.structs.replace(job.recipe, validation_share=0.5))
    assert groups(prepare(replace(wider, start=start))[1].validation) == groups(split.validation)
    assert groups(prepare(wider)[1].validation) > groups(split.validation)


def test_on_data_that_only_overlaps_no_learned_picture_validates(backbone, job, tmp_path):
    first = with_samples(job, job.dataset.train[:32])
    start = train(first, backbone, tmp_path / 'a.safetensors', 'cpu')
    renamed = [replace(sample, group=f'moved/{sample.group}') for sample in job.dataset.train]
    _, split = prepare(with_samples(replace(job, start=start), renamed[8:]))
    assert groups(split.validation) <= {sample.group for sample in renamed[32:]}
    with pytest.raises(BadData, match='has learned every picture'):
        prepare(with_samples(replace(job, start=start), renamed[:32]))
