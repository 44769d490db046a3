"""Recipes: YAML files that hold every choice of a training run."""

from __future__ import annotations

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta, Struct

from triathlon_ros.datasets.sample import ORIGINS
from triathlon_ros.errors import BadInput
from triathlon_ros.files import read_yaml
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.methods import method_names
from triathlon_ros.tasks.task import KINDS, SENSED, RotationForm

RECIPE_FOLDER = Path(__file__).parent / 'recipes'

Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1)]
Amount = Annotated[float, Meta(ge=0)]
TeacherSide = Annotated[int, Meta(ge=14)]  # a patch


class _Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Optimizer(_Section, frozen=True):
    algorithm: Literal['adam', 'sgd']
    rate: Amount
    weight_decay: Amount = 0.0


class Augmentation(_Section, frozen=True):
    """Everything is off unless a recipe turns it on. docs/recipes.md explains each."""

    min_area: Annotated[float, Meta(gt=0, le=1)] = 1.0
    box_error: Annotated[float, Meta(ge=0, le=0.4)] = 0.0
    flip: bool = False
    roll: Amount = 0.0
    any_roll: Share = 0.0
    new_background: Share = 0.0
    no_context: Share = 0.0
    occlusion: Share = 0.0
    color: Share = 0.0
    grey: Share = 0.0
    blur: Share = 0.0
    poor_camera: Share = 0.0
    restage: Share = 0.0
    depth_holes: Share = 0.0


class Teacher(_Section, frozen=True, kw_only=True):
    model: str
    size: tuple[TeacherSide, TeacherSide]
    views: Count | None = None  # None: it gives maps
    weight: Amount
    map_ratio: Amount = 10.0
    label_weight: Amount = 0.0
    in_boxes: Share = 1.0


class Hallucination(_Section, frozen=True):
    start: Literal['depth', 'rgb', 'random', 'backbone'] = 'depth'
    layer: Annotated[int, Meta(ge=1, le=4)] = 4
    loss_ratio: Amount = 10.0
    max_gradient: Annotated[float, Meta(gt=0)] = 10.0


class Recipe(_Section, frozen=True):
    inputs: dict[Literal['rgb', 'depth'], InputSpec]
    epochs: Count
    batch_size: Annotated[int, Meta(ge=2)]
    head: Optimizer
    norm: Optimizer
    adapter: Optimizer
    min_steps: Annotated[int, Meta(ge=0)] = 0
    keep_best: bool = False
    frozen_stages: Annotated[int, Meta(ge=0, le=3)] = 0
    shrink: bool = False
    small_epochs: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    cut_rates_after: Share | None = None
    fusion: Literal['joint', 'late'] = 'joint'
    label_smoothing: Share = 0.0
    rotation_form: RotationForm = '6d'
    rotation_weight: Amount = 1.0
    strangers: Share = 0.0  # negative examples
    close_ups: Share = 0.0
    ruined: Share = 0.0
    patterns: Share = 0.0
    imagined: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    min_score: Share = 0.0
    validation_share: Annotated[float, Meta(ge=0, le=0.5)] = 0.1
    calibration_views: Annotated[int, Meta(ge=0)] = 0
    error_coverage: Annotated[float, Meta(ge=0.5, le=1)] = 0.9
    unfamiliar_share: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    augmentation: Augmentation = Augmentation()
    teacher: Teacher | None = None
    hallucination: Hallucination = Hallucination()


class _Override(_Section, frozen=True):
    when: dict[Literal['kind', 'modality', 'method', 'data'], str | list[str]]
    set: dict[str, Any]

    def __post_init__(self) -> None:
        known = {'kind': KINDS, 'modality': SENSED, 'method': method_names(), 'data': ORIGINS}
        for key in self.when:
            if odd := [value for value in self._values(key) if value not in known[key]]:
                raise ValueError(f"there is no {key} '{odd[0]}', only {', '.join(known[key])}")

    def applies_to(self, run: dict[str, str]) -> bool:
        return all(run[key] in self._values(key) for key in self.when)

    def _values(self, key: Any) -> list[str]:
        given = self.when[key]
        return [value.lower() for value in ([given] if isinstance(given, str) else given)]


class _RecipeFile(_Section, frozen=True):
    settings: dict[str, Any] = {}
    overrides: list[_Override] = []
    extends: str | None = None


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPE_FOLDER.glob('*.yaml'))


def load_recipe(name: str, kind: str, modality: str, method: str, data: str = 'labelled') -> Recipe:
    """A built-in recipe or a file, with the overrides that apply to this run."""
    try:
        file = _read(name)
        _check_every_part(file)
        run = {'kind': kind, 'modality': modality, 'method': method, 'data': data}
        recipe = msgspec.convert(_settings(file, run), Recipe, strict=False)
    except (yaml.YAMLError, UnicodeDecodeError, msgspec.ValidationError) as error:
        raise BadInput(f"the recipe {name} can't be used: {' '.join(str(error).split())}") from None
    if recipe.inputs.keys() != {'rgb', 'depth'} or any(
        spec.reads_depth != (stream == 'depth') for stream, spec in recipe.inputs.items()
    ):
        raise BadInput(f'the recipe {name} needs inputs for rgb, and for depth with an encoding')
    if recipe.close_ups and kind != 'scene':
        raise BadInput(f'the recipe {name} sets close_ups, which only a scene can have')
    if recipe.imagined and kind not in ('object', 'scene'):
        raise BadInput(f'the recipe {name} sets imagined, which is only for objects and scenes')
    return recipe


def _read(name: str) -> _RecipeFile:
    path = RECIPE_FOLDER / f'{name.lower()}.yaml' if name.lower() in recipe_names() else Path(name)
    if not path.is_file():
        raise BadInput(f"'{name}' is neither a file nor a recipe ({', '.join(recipe_names())})")
    file = msgspec.convert(read_yaml(path), _RecipeFile)
    if file.extends and file.extends.lower() not in recipe_names():
        raise BadInput(f'{name} extends {file.extends}, not one of {", ".join(recipe_names())}')
    return file


def _check_every_part(file: _RecipeFile) -> None:
    """Also those that this run doesn't use. Each is tried on a recipe that has every section."""
    run = {'kind': 'object', 'modality': 'rgb', 'method': 'bat', 'data': 'labelled'}
    complete = _settings(_read('default'), run)
    for part in (file.settings, *(override.set for override in file.overrides)):
        settings = _merged(complete, part)
        msgspec.convert(settings, Recipe, strict=False)
        # Task files hold these too, so their own type lets unknown names pass.
        for stream, spec in settings['inputs'].items():
            if odd := [key for key in spec if key not in {f.name for f in fields(InputSpec)}]:
                raise msgspec.ValidationError(f'there is no setting inputs.{stream}.{odd[0]}')


def _settings(file: _RecipeFile, run: dict[str, str]) -> dict[str, Any]:
    base = _settings(_read(file.extends), run) if file.extends else {}
    settings = _merged(base, file.settings)
    for override in file.overrides:
        if override.applies_to(run):
            settings = _merged(settings, override.set)
    return settings


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if nested else value
    return merged
