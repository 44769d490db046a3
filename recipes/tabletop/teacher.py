"""SAM 2.1 outlines things in real pictures, which are saved in the form of simulated scenes.

SAM outlines anything, so depth says which of a room's outlines are things. What stays in doubt is
marked UNKNOWN, and teaches nothing.
"""

from __future__ import annotations

import csv
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator, default_rng

from triathlon_ros.frames.files import read_color

MODEL = 'facebook/sam2.1-hiera-tiny'
# Half of SAM's own side, for a quarter of the time. The pictures are smaller still.
SIDE = 512
UNKNOWN = 999
NYU_FOCAL, NYU_BORDER, WINDOW = 519.0, 10, 352
THING_METRES, FURNITURE_METRES, FARTHEST = (0.05, 0.45), 0.8, 3.0
BARE_FURNITURE = ('bed', 'sofa', 'chair', 'door', 'bathtub', 'toilet')
ROOMS_WITH_THINGS = ('kitchen', 'office', 'home_office', 'bathroom', 'study', 'classroom')
TILES = 3


class Sam:
    def __init__(self) -> None:
        from transformers import Sam2Config, Sam2Model

        config = Sam2Config.from_pretrained(MODEL)
        config.prompt_encoder_config.image_size = SIDE
        config.vision_config.backbone_feature_sizes = [[SIDE // n] * 2 for n in (4, 8, 16)]
        self._model = Sam2Model.from_pretrained(MODEL, config=config).eval()

    @torch.inference_mode()
    def __call__(self, color: np.ndarray, **prompts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Three masks' logits for each prompt, and SAM's own estimates of their IoU."""
        picture = cv2.resize(color, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC) / 255
        picture = (picture - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        pixels = torch.tensor(picture).float().permute(2, 0, 1)[None]
        scaled = {k: torch.tensor(v * SIDE / len(color)).float()[None] for k, v in prompts.items()}
        with torch.autocast('cpu', torch.bfloat16):
            result = self._model(pixel_values=pixels, multimask_output=True, **scaled)
        return result.pred_masks[0].float().numpy(), result.iou_scores[0].float().numpy()


def label_rooms(sam: Sam, nyu: Path, out: Path, count: int = 349) -> None:
    """Of some training frames, the window that has the most near things in it."""
    out.mkdir(parents=True, exist_ok=True)
    coco = json.loads((nyu / 'boxes_train.json').read_text())
    names = {each['id']: each['name'] for each in coco['categories']}
    files = {each['id']: each['file_name'] for each in coco['images']}
    furniture = defaultdict(list)
    for each in coco['annotations']:
        if names[each['category_id']] in BARE_FURNITURE:
            furniture[files[each['image_id']]].append(each['bbox'])
    with (nyu / 'index.csv').open() as file:
        rows = [row for row in csv.DictReader(file) if row['split'] == 'train']
    for index in default_rng(0).permutation(len(rows))[:count]:
        row = rows[index]
        stem = out / Path(row['rgb']).stem
        if stem.with_suffix('.json').exists():
            continue
        color = read_color(nyu / row['rgb'])
        depth = read_png(nyu / row['depth']).astype(np.float32) / 1000
        depth = cv2.resize(depth, color.shape[1::-1]).clip(min=0.3)
        is_furniture = np.zeros(depth.shape, bool)
        for x, y, width, height in furniture[row['rgb']]:
            is_furniture[y : y + height, x : x + width] = True
        teacher = sam if row['scene_type'].startswith(ROOMS_WITH_THINGS) else None
        labelled = _room(teacher, color, depth, is_furniture, default_rng(index))
        save_scene(stem, *labelled, NYU_FOCAL)


def _room(
    sam: Sam | None, color: np.ndarray, depth: np.ndarray, is_furniture: np.ndarray, rng: Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    nearness = cv2.GaussianBlur(1 / depth, (0, 0), 2)
    # Metres by which a pixel stands out of its surroundings.
    relief = cv2.morphologyEx(nearness, cv2.MORPH_TOPHAT, np.ones((71, 71))) * depth**2
    is_bump = (relief > 0.02) & (relief < 0.35) & (depth < FARTHEST) & ~is_furniture
    weight = is_bump * cv2.blur(np.abs(cv2.Laplacian(color[..., 1], cv2.CV_32F)), (15, 15))
    weight /= depth**2
    reach = WINDOW // 2 + NYU_BORDER
    density = cv2.blur(weight, (WINDOW - 80,) * 2)[reach:-reach, reach:-reach]
    top, left = np.add(np.unravel_index(density.argmax(), density.shape), NYU_BORDER)
    window = np.s_[top : top + WINDOW, left : left + WINDOW]
    color, depth, weight = color[window], depth[window], weight[window]
    is_flat = cv2.dilate(relief, np.ones((15, 15)))[window] < 0.012
    ids = np.where(is_flat | is_furniture[window] | (depth > FARTHEST), 0, UNKNOWN).astype(
        np.uint16
    )
    if sam is None or weight.mean() < 0.35:
        return color, depth, ids
    chances = weight.ravel().astype(float)
    places = [*rng.choice(weight.size, 28, p=chances / chances.sum()), *rng.choice(weight.size, 6)]
    points = np.column_stack(np.unravel_index(places, weight.shape)[::-1])
    logits, scores = sam(color, input_points=points[:, None])
    things = []
    for logit, score in zip(logits.reshape(-1, *logits.shape[2:]), scores.ravel(), strict=True):
        if score < 0.65 or (logit > 1).sum() < 0.68 * max((logit > -1).sum(), 12):
            continue
        mask = (cv2.resize(logit, (WINDOW, WINDOW)) > 0).astype(np.uint8)
        distance = float(np.median(depth[mask > 0]))
        metres = max(cv2.boundingRect(mask)[2:]) * distance / NYU_FOCAL
        if metres > FURNITURE_METRES and score > 0.8:
            ids[(cv2.erode(mask, np.ones((5, 5))) > 0) & (weight == 0)] = 0
        elif THING_METRES[0] < metres < THING_METRES[1] and _stands_out(mask, depth):
            things += [mask > 0] if is_furniture[window][mask > 0].mean() < 0.5 else []
    taken = np.zeros(ids.shape, bool)
    # The largest first, so that a bottle is kept and its cap is not.
    for number, mask in enumerate(sorted(things, key=np.count_nonzero, reverse=True), 1):
        if taken[mask].mean() < 0.15:
            ids[mask & ~taken] = number
            taken |= mask
    return color, depth, ids


def _stands_out(mask: np.ndarray, depth: np.ndarray) -> bool:
    """Whether it is in one piece, in view, and in front of the plane through its surroundings."""
    if cv2.connectedComponents(mask)[0] > 2 or mask[[0, -1]].any() or mask[:, [0, -1]].any():
        return False
    ring = cv2.dilate(mask, np.ones((17, 17))) > cv2.dilate(mask, np.ones((9, 9)))
    around, inside = (np.column_stack([np.argwhere(m), np.ones(m.sum())]) for m in (ring, mask > 0))
    plane = np.linalg.lstsq(around, 1 / depth[ring], rcond=None)[0]
    return bool(np.median(1 / (inside @ plane) - depth[mask > 0]) > 0.018)


def cut_out_photos(sam: Sam, household: Path, out: Path, count: int = 1800) -> None:
    """Pictures of one thing each, with its mask as their alpha."""
    out.mkdir(parents=True, exist_ok=True)
    files = [
        file
        for file in sorted((household / 'train').glob('*/*'))
        if file.parent.name not in ('chair', 'lamp') and not file.name.startswith('imagenet')
    ]
    files = [files[index] for index in default_rng(0).permutation(len(files))[:count]]
    for first in range(0, len(files), TILES**2):
        some = files[first : first + TILES**2]
        for number, cutout in _cutouts(sam, [read_color(file) for file in some]):
            name = f'{some[number].parent.name}_{first + number}.png'
            cv2.imwrite(str(out / name), cv2.cvtColor(cutout, cv2.COLOR_RGBA2BGRA))


def _cutouts(sam: Sam, photos: list[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
    sheet, boxes = np.full((SIDE, SIDE, 3), 128, np.uint8), []
    for number, photo in enumerate(photos):
        top, left = np.multiply(divmod(number, TILES), SIDE // TILES) + 5
        rows, columns = photo.shape[:2]
        sheet[top : top + rows, left : left + columns] = photo
        boxes.append((left, top, left + columns, top + rows))
    corners = np.array(boxes, float)
    margins = 0.07 * (corners[:, 2:] - corners[:, :2])
    logits, scores = sam(sheet, input_boxes=corners + np.hstack([margins, -margins]))
    for number, (left, top, right, bottom) in enumerate(boxes):
        for choice in np.argsort(-scores[number]):
            logit = cv2.resize(logits[number, choice], (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
            mask = (logit[top:bottom, left:right] > 0.5).astype(np.uint8)
            border = np.concatenate([mask[[2, -3]].ravel(), mask[:, [2, -3]].ravel()])
            is_whole = border.mean() < 0.12 and cv2.connectedComponents(mask)[0] == 2
            if scores[number, choice] > 0.8 and is_whole and 0.08 < mask.mean() < 0.8:
                x, y, width, height = cv2.boundingRect(mask)
                yield number, np.dstack([photos[number], 255 * mask])[y : y + height, x : x + width]
                break


def copy_outlined(hots: Path, out: Path) -> None:
    """HOTS's training frames, whose outlines people drew."""
    out.mkdir(parents=True, exist_ok=True)
    coco = json.loads((hots / 'boxes_train.json').read_text())
    for image in coco['images']:
        ids = np.zeros((image['height'], image['width']), np.uint16)
        things = [each for each in coco['annotations'] if each['image_id'] == image['id']]
        for number, each in enumerate(sorted(things, key=lambda each: -each['area']), 1):
            parts = [np.reshape(part, (-1, 2)).astype(np.int32) for part in each['segmentation']]
            cv2.fillPoly(ids, parts, [number])
        depth = read_png(hots / image['depth_file_name']) / 1000
        color = read_color(hots / image['file_name'])
        save_scene(out / Path(image['file_name']).stem, color, depth, ids, image['cam_K'][0])


def read_png(file: Path | str) -> np.ndarray:
    return np.asarray(cv2.imread(str(file), cv2.IMREAD_UNCHANGED))


def save_scene(
    stem: Path, color: np.ndarray, depth: np.ndarray, ids: np.ndarray, focal: float
) -> None:
    rows, columns = ids.shape
    cv2.imwrite(f'{stem}.jpg', color[..., ::-1])
    cv2.imwrite(f'{stem}_depth.png', (depth * 1e4 * (depth < 6.5)).astype(np.uint16))
    cv2.imwrite(f'{stem}_ids.png', ids)
    intrinsics = [focal, 0, columns / 2, 0, focal, rows / 2, 0, 0, 1]
    stem.with_suffix('.json').write_text(json.dumps({'cam_K': intrinsics, 'depth_scale': 0.1}))
