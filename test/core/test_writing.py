"""A file that can't be written is named, and what was there is kept."""

import resource
from contextlib import contextmanager

import pytest

from triathlon_ros.rendering.tugboat import tugboat


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def mesh(tmp_path):
    tugboat().export(path := tmp_path / 'boat.ply')
    return path


def test_teach_names_the_file_that_a_full_disk_stops(cli, mesh, tmp_path):
    (out := tmp_path / 'parts.safetensors').write_text('mine')
    with full_disk():
        code, _, error = cli('teach', mesh, '--kind', 'pose', '--out', out, '--force')
    assert code == 1 and f'{out}: File too large' in error
    assert out.read_text() == 'mine' and {*tmp_path.iterdir()} == {mesh, out}
