import pytest

from support.datasets import TINY_RECIPE


@pytest.fixture
def recipe(tmp_path):
    path = tmp_path / 'tiny.yaml'
    path.write_text(TINY_RECIPE)
    return path
