"""Several data sets as one: named on the command line, or listed in a YAML file."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import yaml
from msgspec import Meta, Struct

from triathlon_ros.datasets.folders import one_spelling
from triathlon_ros.datasets.sample import Dataset, Part, Sample
from triathlon_ros.datasets.splits import without_repeats
from triathlon_ros.errors import BadData
from triathlon_ros.files import read_yaml
from triathlon_ros.names import keyword

SUFFIXES = ('.yaml', '.yml')
UNKNOWN = ''  # the label of a sample that shows none of the labels
MAX_REPEAT, MAX_METRES = 50, 15

T = TypeVar('T')
Metres = Annotated[float, Meta(gt=0)]


class _Set(Struct, forbid_unknown_fields=True):
    path: str
    rename: dict[str, str] = {}
    unknown: list[str] | str = []
    leave_out: list[str] | str = []
    repeat: Annotated[float, Meta(gt=0, le=MAX_REPEAT)] = 1.0
    auxiliary: bool = False


class _File(Struct, forbid_unknown_fields=True):
    sets: Annotated[list[_Set | str], Meta(min_length=1)]
    origin: str = ''
    terms: str = ''
    sizes: dict[str, tuple[Metres, Metres]] = {}


def matches(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in SUFFIXES


def read(file: Path, read_set: Callable[[Path], Dataset]) -> Dataset:
    try:
        listed = msgspec.convert(read_yaml(file), _File, strict=False)
    except (yaml.YAMLError, UnicodeDecodeError, msgspec.ValidationError) as error:
        raise BadData(f'{file} is no list of data sets: {" ".join(str(error).split())}') from None
    datasets = []
    for each in (_Set(each) if isinstance(each, str) else each for each in listed.sets):
        if matches(path := file.parent / Path(os.path.expandvars(each.path)).expanduser()):
            raise BadData(f'{file} lists {path}, which is a list itself; copy its sets instead')
        dataset = read_set(path)
        part = Part(str(path), each.repeat, each.auxiliary)
        datasets.append(_relabelled(dataset, _new_names(dataset, each, file), part))
    mixed = merged(datasets, file)
    labels, sizes = {keyword(label): label for label in _labels_in(mixed)}, {}
    for name, (least, most) in listed.sizes.items():
        if keyword(name) not in labels or least >= most:
            raise BadData(f"{file}: '{name}' under sizes must be a label, with [least, most]")
        if most > MAX_METRES:
            raise BadData(f"{file}: sizes are in metres, and '{name}' can't measure {most:g}")
        sizes[labels[keyword(name)]] = least, most
    return replace(mixed, provenance=listed.origin, terms=listed.terms, sizes=sizes)


def merged(datasets: Sequence[Dataset], path: Path) -> Dataset:
    """Labels of one name are one label. Where their origins differ, it counts as 'labelled'."""
    origin, *others = {dataset.origin for dataset in datasets}
    whole = Dataset(path, [], [], origin='labelled' if others else origin)
    spelling = one_spelling((label for each in datasets for label in _labels_in(each)), whole)
    parts = [_relabelled(each, spelling) for each in datasets]
    for dataset in without_repeats(parts):
        whole.train.extend(dataset.train)
        whole.test.extend(dataset.test)
        whole.remarks.extend(dataset.remarks)
        for name in ('symmetries', 'meshes', 'models', 'sizes'):
            getattr(whole, name).update(getattr(dataset, name))
        for what, names in dataset.left_out.items():
            whole.left_out.setdefault(what, []).extend(names)
    provenance, terms = (
        ' '.join(filter(None, dict.fromkeys(getattr(each, name) for each in datasets)))
        for name in ('provenance', 'terms')
    )
    return replace(whole, provenance=provenance, terms=terms)


def as_unknown(dataset: Dataset) -> Dataset:
    return _relabelled(dataset, dict.fromkeys(_labels_in(dataset), UNKNOWN))


def _relabelled(dataset: Dataset, names: Mapping[str, str], part: Part | None = None) -> Dataset:
    """The samples of a label that has no new name are left out."""

    def changed(sample: Sample) -> Sample:
        things = [replace(t, label=names[t.label]) for t in sample.things if names.get(t.label)]
        label = names.get(sample.label, UNKNOWN)
        if sample.label and not label:
            things = []
        own = part or sample.part or Part(str(dataset.path))
        return replace(sample, label=label, things=tuple(things), part=own)

    def by_name(values: dict[str, T]) -> dict[str, T]:
        return {names[label]: value for label, value in values.items() if names.get(label)}

    def kept(samples: list[Sample]) -> list[Sample]:
        return [changed(each) for each in samples if not each.label or each.label in names]

    return replace(
        dataset.with_each_split(kept),
        symmetries=by_name(dataset.symmetries),
        meshes=by_name(dataset.meshes),
        models=by_name(dataset.models),
        sizes=by_name(dataset.sizes),
    )


def _labels_in(dataset: Dataset) -> list[str]:
    named = (name for s in dataset.samples for name in (s.label, *(t.label for t in s.things)))
    return [*filter(None, dict.fromkeys(named))]


def _as_list(patterns: list[str] | str) -> list[str]:
    return [patterns] if isinstance(patterns, str) else patterns


def _new_names(dataset: Dataset, listed: _Set, file: Path) -> dict[str, str]:
    """The first pattern that fits a label decides."""
    labels, names = _labels_in(dataset), dict[str, str | None]()
    rules: list[tuple[str, str | None]] = [
        *listed.rename.items(),
        *((pattern, UNKNOWN) for pattern in _as_list(listed.unknown)),
        *((pattern, None) for pattern in _as_list(listed.leave_out)),
    ]
    for pattern, name in rules:
        plain = '*'.join(map(keyword, pattern.split('*')))
        if not (fitting := [label for label in labels if fnmatchcase(keyword(label), plain)]):
            raise BadData(f"{file} names '{pattern}', but {dataset.path} has no such label")
        names = dict.fromkeys(fitting, name) | names
    return {label: new for label in labels if (new := names.get(label, label)) is not None}
