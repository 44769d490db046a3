"""Train a network: its steps, its epochs and the checkpoint that a run resumes from."""

from __future__ import annotations

import math
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import trange

from triathlon_ros.errors import BadInput
from triathlon_ros.files import replacing
from triathlon_ros.training.examples import (
    ExampleSet,
    Key,
    batches,
    concatenated,
    in_order,
    shuffled,
    steps_an_epoch,
)
from triathlon_ros.training.network import TaskNetwork, mixed, mixed_precision, plain_shares, pooled
from triathlon_ros.training.objectives import Objective
from triathlon_ros.training.preparation import Split
from triathlon_ros.training.recipe import Optimizer, Recipe

WARM_UP = 0.05  # of the run
MOMENTUM = 0.9
# On a GPU, an epoch can take less time than saving and validating it.
GPU_SECONDS_A_REPORT = 60
# One-sided, at 95%. Of many epochs one is always best by luck, and the last has had the most steps.
STANDARD_ERRORS = 1.645
SMALL = 0.75  # of the inputs' sides


@dataclass(frozen=True)
class EpochReport:
    epoch: int  # from 1
    epochs: int
    loss: float
    accuracy: float  # percent, on validation
    flipped: float | None  # the share of mask bits
    stage: str = ''

    def __str__(self) -> str:
        bits = '' if self.flipped is None else f', {self.flipped:.2%} of mask bits flipped'
        return (
            f'{self.stage} epoch {self.epoch}/{self.epochs}: loss {self.loss:.3f}, '
            f'validation {self.accuracy:.1f}%{bits}'
        ).lstrip()


def run_epochs(
    trainer: Trainer,
    split: Split,
    checkpoint: Checkpoint,
    on_epoch: Callable[[EpochReport], None],
    quiet: bool,
    stage: str = '',
) -> int:
    """From wherever the checkpoint stopped. Gives the epoch whose weights the network keeps."""
    recipe, network, saved = trainer.recipe, trainer.network, checkpoint.contents
    if done := saved.get('epochs_done', 0):
        trainer.restore(saved['loop'])
    best, reported = saved.get('best'), time.monotonic()
    pause = GPU_SECONDS_A_REPORT if trainer.device.type == 'cuda' else 0
    examples = split.training.shrunk() if recipe.shrink else split.training
    for epoch, loss in enumerate(_mean_losses(trainer, examples, done, quiet), done + 1):
        is_last = epoch == recipe.epochs
        if not is_last and time.monotonic() < reported + pause:
            continue
        predicted = trainer.predict(split.validation, roughly=True)
        accuracy = trainer.objective.accuracy(trainer.fused(predicted.outputs), predicted.truth)
        if recipe.keep_best and (not best or accuracy >= best['accuracy']):
            weights = {name: t.to('cpu', copy=True) for name, t in network.state_dict().items()}
            best = {'epoch': epoch, 'accuracy': accuracy, 'weights': weights}
        if is_last and best and not is_drop(best['accuracy'], accuracy, split.validation.things):
            best = None
        checkpoint.write(epochs_done=epoch, loop=trainer.state(), best=best)
        on_epoch(EpochReport(epoch, recipe.epochs, loss, accuracy, network.flipped_share(), stage))
        reported = time.monotonic()
    if best:
        network.load_state_dict(best['weights'])
    return best['epoch'] if best else recipe.epochs


def is_drop(before: float, after: float, samples: int) -> bool:
    """Whether an accuracy in percent fell by more than the noise of so many samples."""
    mean = (before + after) / 2
    return before - after > STANDARD_ERRORS * math.sqrt(2 * mean * (100 - mean) / samples)


def _mean_losses(trainer: Trainer, examples: ExampleSet, done: int, quiet: bool) -> Iterator[float]:
    """Trains an epoch for each."""
    recipe, epochs = trainer.recipe, range(done, trainer.recipe.epochs)
    steps = steps_an_epoch(examples.epoch_size, recipe.batch_size)
    small = max(int(recipe.small_epochs * recipe.epochs) - done, 0)
    spans = (examples.scaled(SMALL), epochs[:small]), (examples, epochs[small:])

    def keys(span: range) -> Iterator[list[Key]]:
        return (batch for epoch in span for batch in shuffled(examples, epoch, steps))

    # One loader for many epochs: on a GPU, starting its workers takes longer than an epoch.
    loaders = (batches(sized, keys(span), trainer.device) for sized, span in spans if span)
    loader = chain.from_iterable(loaders)
    for epoch in epochs:
        title, total = f'epoch {epoch + 1}/{recipe.epochs}', torch.zeros((), device=trainer.device)
        for step in trange(steps, desc=title, leave=False, disable=quiet):
            factor = _rate_factor(recipe, (epoch + (step + 0.5) / steps) / recipe.epochs)
            total += trainer.step(next(loader), factor)
        if not total.isfinite():
            raise BadInput(f"training diverged in {title}; lower the recipe's rates")
        yield float(total) / steps


def _rate_factor(recipe: Recipe, progress: float) -> float:
    """The share of the full rates to use when `progress` (0..1) of the run is done."""
    if recipe.cut_rates_after is not None:
        return 1.0 if progress < recipe.cut_rates_after else 0.1
    return min(progress / WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class Predictions:
    features: dict[str, Tensor]  # by stream; pooled
    outputs: dict[str, Tensor]  # by stream
    truth: dict[str, Tensor]


class Trainer:
    """A network with its losses and optimisers: it takes a step on a batch, or predicts.

    Each of the `extra_losses` is given the batch, and each stream's stages and outputs.
    """

    def __init__(
        self,
        network: TaskNetwork,
        objective: Objective,
        extra_losses: list[nn.Module],
        recipe: Recipe,
        device: torch.device,
        max_gradient: float | None = None,
    ) -> None:
        self.network, self.objective, self.recipe, self.device = network, objective, recipe, device
        self._extra_losses, self._max_gradient = extra_losses, max_gradient
        self._modules = nn.ModuleList([network, *extra_losses]).to(device)
        self._modules.to(memory_format=torch.channels_last)
        streams = network.adapted.values()
        heads = [network.heads, *(stream.readout for stream in streams), *extra_losses]
        self._optimizers = [
            *_optimizer(recipe.head, heads),
            *_optimizer(recipe.norm, [stream.norms for stream in streams]),
            *_optimizer(recipe.adapter, [stream.convs for stream in streams]),
        ]
        self._scaler = torch.GradScaler(device.type, enabled=device.type == 'cuda')

    def step(self, batch: dict[str, Tensor], rate_factor: float) -> Tensor:
        self._modules.train()
        with mixed_precision(self.device):
            stages = self.network.stages(batch)
            features = self.network.features(stages)
        outputs = self.network(features)
        heads = [self.fused(outputs)] if self.recipe.fusion == 'joint' else outputs.values()
        losses = [self.objective.loss(head, batch) for head in heads]
        losses += [extra(batch, stages, outputs) for extra in self._extra_losses]
        loss = torch.stack(losses).sum()

        self._scaler.scale(loss).backward()
        if self._max_gradient:
            for optimizer in self._optimizers:
                self._scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(self._modules.parameters(), self._max_gradient)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]['lr'] = optimizer.defaults['lr'] * rate_factor
            self._scaler.step(optimizer)
            optimizer.zero_grad()
        self._scaler.update()
        return loss.detach()

    def fused(self, outputs: dict[str, Tensor]) -> Tensor:
        return mixed(outputs, plain_shares(outputs, self.recipe.fusion))

    @torch.no_grad()
    def predict(self, examples: ExampleSet, views: int = 1, roughly: bool = False) -> Predictions:
        """`roughly` allows mixed precision."""
        self._modules.eval()
        features, outputs, truths = [], [], []
        keys = in_order(len(examples), views, self.recipe.batch_size)
        for batch in batches(examples, keys, self.device):
            with mixed_precision(self.device) if roughly else nullcontext():
                stages = self.network.stages(batch)
                read = self.network.features(stages)
            features.append({name: pooled(maps) for name, maps in stages.items()})
            outputs.append(self.network(read))
            truths.append(examples.truth_in(batch))
        return Predictions(concatenated(features), concatenated(outputs), concatenated(truths))

    def state(self) -> dict[str, Any]:
        return {
            'modules': self._modules.state_dict(),
            'optimizers': [optimizer.state_dict() for optimizer in self._optimizers],
            'scaler': self._scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._modules.load_state_dict(state['modules'])
        for optimizer, saved in zip(self._optimizers, state['optimizers'], strict=True):
            optimizer.load_state_dict(saved)
        if state['scaler']:
            self._scaler.load_state_dict(state['scaler'])


def _optimizer(settings: Optimizer, modules: Iterable[nn.Module]) -> list[torch.optim.Optimizer]:
    """One optimiser for what these modules learn, or none if they learn nothing."""
    parameters = [p for module in modules for p in module.parameters() if p.requires_grad]
    if not parameters:
        return []
    rate, decay = settings.rate, settings.weight_decay
    if settings.algorithm == 'sgd':
        return [torch.optim.SGD(parameters, rate, MOMENTUM, weight_decay=decay)]
    return [torch.optim.Adam(parameters, rate, weight_decay=decay, fused=True)]


class Checkpoint:
    """What a run resumes from, beside `out`. The `fingerprint` is of the settings and the data."""

    def __init__(self, out: Path, fingerprint: str, stage: str = '') -> None:
        self.path = _path(out, stage)
        self.contents = _read(self.path) or {'fingerprint': fingerprint}
        if self.contents.get('fingerprint') != fingerprint:
            raise BadInput(
                f'{self.path} is from a run with other settings or data; '
                'repeat that command to resume it, or delete the file to start again'
            )

    def write(self, **changes: Any) -> None:
        self.contents |= changes
        _write(self.path, self.contents)


def migrate_checkpoint(out: Path, fingerprint: str) -> None:
    """Accept one from 0.4.0 or before, whose own fingerprint can't be compared.

    Only for a caller that has checked the settings and the data itself, as the benchmark does.
    """
    if (saved := _read(_path(out))) and 'best' not in saved:
        _write(_path(out), saved | {'fingerprint': fingerprint, 'best': None})


def _path(out: Path, stage: str = '') -> Path:
    return Path(f'{out}.{stage}.checkpoint' if stage else f'{out}.checkpoint')


def _read(path: Path) -> dict[str, Any]:
    try:
        return torch.load(path, 'cpu', weights_only=True) if path.exists() else {}
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
        raise BadInput(f'{path} is damaged; delete it to start again') from None


def _write(path: Path, contents: dict[str, Any]) -> None:
    try:
        with replacing(path) as temporary, temporary.open('wb') as file:
            torch.save(contents, file)
    except RuntimeError as error:  # What torch makes of a full disk.
        raise BadInput(f"{path} can't be written: {error.__context__ or error}") from None


def minimized(cost: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    """By L-BFGS, for small convex fits."""
    values = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([values], max_iter=60, line_search_fn='strong_wolfe')

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        (loss := cost(values)).backward()
        return loss

    optimizer.step(evaluate)
    return values.detach()
