"""Photos as people keep them: a folder for each label."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from triathlon_ros.datasets import takes
from triathlon_ros.datasets.folders import (
    SPLITS,
    count_unused,
    one_spelling,
    refuse_other_formats,
    shown_in,
    with_pictures,
)
from triathlon_ros.datasets.photo_files import (
    NO_LABEL,
    ROLE,
    TAKE_NAME,
    are_alike,
    pairs_below,
    thumbnail,
)
from triathlon_ros.datasets.sample import Dataset, Sample
from triathlon_ros.datasets.splits import without_copies
from triathlon_ros.errors import BadData
from triathlon_ros.names import keyword

LAYOUT = 'photos in LABEL/, or in train/LABEL/ and test/LABEL/'
# What exports call the folder beside that of their pictures.
ANNOTATIONS = re.compile(r'anns?|annotations?|labels?(_\d+)?')
# These add nothing to the name of a split, as in "test_set" and "trainImages".
FILLER = re.compile(r'(data|set|split|image|img|photo)s?')


def read(folder: Path) -> Dataset:
    dataset = Dataset(folder, [], [], origin='photos')
    found = _label_folders(folder)
    labels = one_spelling((each.name for _, each in found), dataset)
    if len({*labels.values()}) == 1 and len(_possible_labels(only := found[0][1])) > 1:
        dataset.remarks.append(
            f'{only} is the only label; if its subfolders are the labels, give it as the data'
        )
    for split, each in found:
        for own_split, sample in _samples(each, labels[each.name], split):
            (dataset.test if own_split == 'test' else dataset.train).append(sample)
    for parent in dict.fromkeys(each.parent for _, each in found):
        for empty in sorted({*filter(Path.is_dir, shown_in(parent))} - {*with_pictures(parent)}):
            dataset.leave_out('folders without pictures', empty)
    count_unused(dataset, folder, takes.recorded_files(folder))
    return without_copies(dataset)


def read_loose(folder: Path) -> Dataset:
    """Photos that are in no label's folder."""
    samples = [sample for _, sample in _samples(folder, folder.resolve().name, 'train')]
    return without_copies(Dataset(folder, samples, [], origin='photos'))


def _samples(folder: Path, label: str, split: str) -> Iterator[tuple[str, Sample]]:
    """A subfolder is a group. So is a loose photo, with those that look nearly the same."""
    firsts: dict[str, np.ndarray] = {}  # the thumbnail of each group's first loose photo
    for files in pairs_below(folder):
        *above, name = files.color.relative_to(folder).parts
        splits = [SPLITS[keyword(each)] for each in above if keyword(each) in SPLITS]
        groups = [t for t in above if keyword(t) not in SPLITS and ROLE.sub('', t.lower())]
        if groups:
            group = groups[0]
        else:
            small = thumbnail(files.color)
            group = next((n for n, first in firsts.items() if are_alike(small, first)), name)
            firsts.setdefault(group, small)
        sample = Sample(files, label, f'{keyword(label)}/{group}')
        yield splits[0] if splits else split, takes.with_whole_frame(sample, files)


def _label_folders(root: Path) -> list[tuple[str, Path]]:
    """Each with its split."""
    found = list(_below_splits(root))
    is_alone = len({keyword(folder.name) for _, folder in found}) == 1
    for _, folder in found:
        if cause := _why_no_label(folder, is_alone):
            if not _splits(with_pictures(folder)):
                refuse_other_formats(root)
            raise BadData(f"{folder} would be the label '{folder.name}', {cause}")
    return found


def _possible_labels(folder: Path) -> list[str]:
    """The subfolders that are named for neither a take nor a part of a frame."""
    names = (keyword(each.name) for each in with_pictures(folder))
    return [name for name in names if ROLE.sub('', name) and not TAKE_NAME.fullmatch(name)]


def _below_splits(root: Path) -> Iterator[tuple[str, Path]]:
    parts = with_pictures(root)
    splits = _splits(parts)
    if len(splits) < min(len(parts), 2) and not any(map(with_pictures, splits)):
        splits = {}  # A lone "train" is the vehicle.
    for part in parts:
        if not splits:
            yield 'train', part
            continue
        if part not in splits:
            raise BadData(
                f'{next(iter(splits))} is read as a split, and {part} is in none; '
                'move it into one, or rename the first if it is a label'
            )
        inside = with_pictures(part)
        if inside == [part / part.name]:  # as archives unpack
            inside = with_pictures(inside[0]) or inside
        if not inside:
            raise BadData(
                f'{part} is read as a split, and needs a subfolder for each label; '
                'rename it if it is a label'
            )
        yield from ((splits[part], each) for each in inside)


def _splits(parts: list[Path]) -> dict[Path, str]:
    """A longer name is a split only beside its like: "seg_train" by "seg_test", not "toy train"."""
    splits = {part: SPLITS[keyword(part.name)] for part in parts if keyword(part.name) in SPLITS}
    alike: dict[str, dict[Path, str]] = defaultdict(dict)
    for part in parts:
        name = keyword(re.sub('(?<=[a-z])(?=[A-Z])', ' ', part.name))
        words = re.findall(r'[^\W\d_]+', FILLER.sub(' ', name))
        named = [SPLITS[word] for word in words if word in SPLITS]
        if len(named) == 1 and not any(TAKE_NAME.fullmatch(each.name) for each in shown_in(part)):
            alike[' '.join(word for word in words if word not in SPLITS)][part] = named[0]
    # With no like, "train_set" may be a toy; what it holds decides.
    splits |= {part: split for part, split in alike[''].items() if len(_possible_labels(part)) > 1}
    families = [family for family in alike.values() if len({*family.values()}) > 1]
    if len(families) > 1:
        raise BadData(
            f'{next(iter(families[0]))} and others are named for a split and something more; '
            'arrange them as train/LABEL and test/LABEL'
        )
    return splits | (families[0] if families else {})


def _why_no_label(folder: Path, is_alone: bool) -> str | None:
    inside = with_pictures(folder)
    # LABEL/test/TAKE has other labels beside it, and no take in two splits.
    splits_of = Counter(name for split in _splits(inside) for name in _possible_labels(split))
    if any(is_alone or count > 1 for count in splits_of.values()):
        return 'but it holds splits with labels of their own; give it as the data'
    beside = {each for each in shown_in(folder) if each.is_dir()} - {*inside}
    is_export = any(NO_LABEL.fullmatch(keyword(each.name)) for each in inside) and any(
        ANNOTATIONS.fullmatch(keyword(each.name)) for each in beside
    )
    if is_export or NO_LABEL.fullmatch(keyword(folder.name)):
        return (
            "but looks like a labelling tool's; put photos in a folder named for what they show. "
            'Boxes are read from a COCO file, for the kinds object and detect'
        )
    return None
