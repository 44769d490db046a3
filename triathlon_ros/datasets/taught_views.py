"""The views that a node or a toolbox was taught, as its teach folder keeps them."""

from __future__ import annotations

from pathlib import Path

from triathlon_ros.datasets.folders import is_picture
from triathlon_ros.datasets.photo_files import TAKE
from triathlon_ros.datasets.sample import Dataset, ImageFiles, Sample
from triathlon_ros.errors import BadData
from triathlon_ros.fewshot.views import INFO, VIEW, WRITING, TaskFolder, task_folders
from triathlon_ros.tasks.task_file import TEACHABLE

LAYOUT = "a task's folder in a teach folder: LABEL/view_TIME/"
KINDS: tuple[str, ...] = TEACHABLE


def matches(path: Path) -> bool:
    """Also one level up and down, where the folders would pass for labels of photos."""
    infos = (each for above in ('', '*/') for each in path.glob(f'{above}{VIEW}*/{INFO}'))
    # Takes alone are a folder of photos, which may hold other pictures too.
    is_taught = any(not TAKE.fullmatch(info.parent.parent.name) for info in infos)
    return is_taught or (path / WRITING).exists()


def read(path: Path) -> Dataset:
    folder, dataset = TaskFolder(path), Dataset(path, [], [], origin='photos')
    folder.refresh()
    for label, views in folder.views.items():
        for view in views:
            files = ImageFiles(*view.pictures, view.info.intrinsics)
            box = view.info.box if view.info.kind == 'object' else None
            take = f'{label}/{view.path.parent.name}'
            group = take if view.info.is_recorded else view.path.name
            dataset.train.append(Sample(files, label, group, box))
    for picture in filter(is_picture, sorted(path.glob('[!.]*/[!.]*'))):
        dataset.leave_out('pictures that belong to no view', picture)
    for fault in folder.faults:
        dataset.leave_out('damaged views', fault)
    if (path / WRITING).is_dir():
        tasks = ', '.join(each.name for each in task_folders(path).values()) or 'it has none'
        raise BadData(f'{path} is a teach folder; give the folder of one task in it ({tasks})')
    if not dataset.train:
        cause = next(iter(folder.faults), 'give the folder of a task, with one for each label')
        raise BadData(f'{path} has no views of any label: {cause}')
    return dataset
