"""A pose task from meshes alone, and the same object models for a trained one."""

from __future__ import annotations

from dataclasses import replace

from triathlon_ros.datasets.meshes import MAX_MESHES
from triathlon_ros.datasets.sample import Dataset
from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.fewshot.task import blank_task
from triathlon_ros.names import keyword
from triathlon_ros.pose.sampling import surface_of
from triathlon_ros.pose.symmetry import mended, symmetry_of
from triathlon_ros.tasks.backbone import BackboneId
from triathlon_ros.tasks.object_model import ObjectModel
from triathlon_ros.tasks.task import MESH_KINDS, TAUGHT, Task


def taught_task(dataset: Dataset, backbone: BackboneId, description: str = '') -> Task:
    return with_meshes(blank_task('', 'pose', backbone), dataset, description)


def with_meshes(task: Task, dataset: Dataset, description: str = '') -> Task:
    """A taught task gains their labels. A trained one keeps its labels and weights."""
    info = mended(task).info
    if info.kind not in MESH_KINDS:
        raise BadInput(f"the task '{task.name}' is of kind {info.kind}, and has no use for meshes")
    if info.method == TAUGHT:
        info = replace(info, labels=_labels_with(task, dataset))
    if not (surfaces := surfaces_in(dataset, info.labels)):
        raise BadData(f"no mesh is named as a label of '{task.name}': {', '.join(info.labels)}")
    for label in sorted(dataset.models.keys() - surfaces.keys()):
        dataset.leave_out('meshes of no label', label)
    for label in sorted({*info.labels}.difference(surfaces, task.surfaces)):
        dataset.leave_out('labels without a mesh, which get no fit', label)
    # What was found of an earlier mesh says nothing of a new one.
    kept = {k: v for k, v in info.symmetries.items() if k not in task.surfaces.keys() & surfaces}
    declared = kept | {k: v for k, v in dataset.symmetries.items() if k in surfaces}
    info = replace(info, symmetries=declared, description=description or info.description)
    return with_surfaces(replace(task, info=info), surfaces)


def _labels_with(task: Task, dataset: Dataset) -> tuple[str, ...]:
    """New ones come last, so that the others keep their numbers."""
    known = {keyword(label): label for label in task.info.labels}
    new = sorted(dataset.models.keys() - {*task.info.labels})
    for label in new:
        if same := known.get(keyword(label)):
            raise BadData(
                f"{dataset.models[label].file} would be '{label}', and '{task.name}' has '{same}'; "
                'name the file the same to replace that mesh, or differently to add it'
            )
    labels = (*task.info.labels, *new)
    if len(labels) > MAX_MESHES:
        raise BadData(f'that would make {len(labels)} meshes; the limit is {MAX_MESHES} a task')
    return labels


def surfaces_in(dataset: Dataset, labels: tuple[str, ...]) -> dict[str, ObjectModel]:
    """Of those labels that it has meshes for."""
    meshes = ((label, dataset.mesh_of(label)) for label in labels)
    return {label: surface_of(mesh) for label, mesh in meshes if mesh}


def with_surfaces(task: Task, surfaces: dict[str, ObjectModel]) -> Task:
    """And with their symmetries, for the labels that declare none."""
    declared = task.info.symmetries
    found = {label: symmetry_of(each) for label, each in surfaces.items() if label not in declared}
    symmetries = declared | {label: each for label, each in found.items() if each}
    info = replace(task.info, symmetries=symmetries)
    return replace(task, info=info, surfaces=task.surfaces | surfaces)
