import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support.tasks import make_task
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.task_file import write_task

# For tools/ and recipes/, which are not installed. It comes last: the source has no msg or srv.
ROOT = str(Path(__file__).resolve().parents[1])
sys.path.append(ROOT)
os.environ['PYTHONPATH'] = os.pathsep.join(filter(None, [os.environ.get('PYTHONPATH'), ROOT]))

settings.register_profile(
    'seeded',
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile('seeded')


@pytest.fixture(scope='session')
def data():
    default = Path(__file__).resolve().parents[2] / 'shared/data'
    folder = Path(os.environ.get('TRIATHLON_DATA', default))
    if not (folder / 'nyuv2').is_dir():
        pytest.skip(f'the real data is not in {folder}; set TRIATHLON_DATA')
    return folder


@pytest.fixture(scope='session')
def backbone():
    return load_backbone()


@pytest.fixture(scope='session')
def small_tasks(backbone, tmp_path_factory):
    """Untrained tasks. Their scores move with every pixel, so they tell frames apart."""
    folder = tmp_path_factory.mktemp('tasks')
    for seed, (kind, modality) in enumerate(
        [('object', 'rgb'), ('pose', 'rgb'), ('scene', 'rgbd')]
    ):
        write_task(make_task(backbone, kind, modality, seed), folder / f'{kind}.safetensors')
    return folder


@pytest.fixture
def cli(capsys):
    """Runs `triathlon`, and gives its exit code, output and errors."""
    from triathlon_ros.cli import main

    def run(*words):
        code = main([str(word) for word in words])
        return code, *capsys.readouterr()

    return run
