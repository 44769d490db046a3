import pytest

from triathlon_ros.errors import BadInput
from triathlon_ros.training.recipe import load_recipe


def load(path, text):
    path.write_text(f'extends: default\n{text}')
    return load_recipe(str(path), 'scene', 'rgb', 'bat')


@pytest.mark.parametrize(
    ('text', 'cause'),
    [
        ('settings: {epoks: 3}', 'epoks'),
        ('settings: {inputs: {rgb: {sise: [64, 64]}}}', 'inputs.rgb.sise'),
        ('settings:\n  epochs: 3\n  epochs: 4', 'line 4 gives epochs again'),
        ('settings: {epochs: 3}\nsettings: {batch_size: 4}', 'gives settings again'),
        ('overrides: [{when: {kind: scenes}, set: {epochs: 3}}]', "no kind 'scenes'"),
        ('overrides: [{when: {method: [bat, lorra]}, set: {}}]', "no method 'lorra'"),
        ('overrides: [{when: {modality: rgb-d}, set: {}}]', "no modality 'rgb-d'"),
        ('overrides: [{when: {data: photo}, set: {}}]', "no data 'photo'"),
        ('overrides: [{when: {kind: pose}, set: {augmentation: {rol: 3}}}]', 'rol'),
        ('overrides: [{when: {kind: pose}, set: {inputs: {depth: {crop: sqare}}}}]', 'sqare'),
        ('overrides: [{when: {kind: pose}, set: {inputs: {depth: {contex: 2}}}}]', 'contex'),
        ('overrides: [{when: {kind: pose}, set: {epochs: 1, epochs: 2}}]', 'epochs again'),
        ('settings: {epochs: [3}', 'line 2'),
    ],
)
def test_a_typo_is_named_in_one_line(recipe, text, cause):
    with pytest.raises(BadInput, match=cause) as error:
        load(recipe, text)
    assert '\n' not in str(error.value)


def test_letter_case_and_merge_keys_are_no_typos(recipe):
    text = """overrides:
    - when: {kind: Scene, modality: [RGB]}
      set: {head: &sgd {algorithm: sgd, rate: 1}, norm: {<<: *sgd, rate: 2}}"""
    norm = load(recipe, text).norm
    assert (norm.algorithm, norm.rate) == ('sgd', 2)
