"""Fitting every member, each with outputs for examples that it never learned from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sensilla.budget import NEVER, Deadline
from sensilla.data import store
from sensilla.errors import SensillaError, listing
from sensilla.networks import Blueprint, Shape, blueprint
from sensilla.objectives import OBJECTIVES
from sensilla.objectives.model import Member, Scaling
from sensilla.options import FitOptions
from sensilla.progress import stage
from sensilla.strategies import STRATEGIES
from sensilla.training import gradient, hardware, probe, ridge
from sensilla.training.augment import Augmentation
from sensilla.training.job import HeldOut, Job, Turn
from sensilla.workflow.prepare import Prepared

MOST_HELD_OUT, HELD_OUT_VALUES = 8000, 2**23
MILD = 0.25  # of the full augmentation: how far another recording is taken to differ


@dataclass(frozen=True)
class Family:
    """The members that one network gave: one for each fold, or one solved over all folds."""

    blueprint: Blueprint
    members: list[Member]
    raw: Tensor  # [held-out example, output]; NaN where the budget ran out first


@dataclass(frozen=True)
class Trained:
    job: Job
    held: HeldOut
    families: list[Family]
    notes: list[str]


def train(prepared: Prepared, networks: list[Blueprint], options: FitOptions, deadline: Deadline = NEVER) -> Trained:
    rng = np.random.default_rng([options.seed, 1])
    with stage("Training") as report, torch.random.fork_rng(), hardware.threads(1):
        torch.manual_seed(options.seed)
        job, notes = _job(prepared, options)
        held = _held_out(job, rng, perturbed=prepared.shares_recordings)
        if job.augmentation.strengths:
            probes = [_member(blueprint(name, settings), job, rng) for name, settings in probe.NETWORKS.items()]
            job = replace(job, augmentation=probe.harmless(probes, job, held, Turn(rng, deadline.share(0.2))))
        everyone = np.ones(len(held.index), bool)
        work: list[Callable[[Turn], Tensor]] = []
        plans = []
        for network in networks:
            learner = network.family.recipe.learner
            if learner not in STRATEGIES[options.strategy].supports:
                raise SensillaError(f"--strategy {options.strategy} cannot train {network.name}. Try --network cnn.")
            folds = [None] if learner == "ridge" else [fold for fold in job.folds if fold in held.fold]
            members = [_member(network, job, rng) for _ in folds]
            for member, fold in zip(members, folds, strict=True):
                work.append(
                    partial(ridge.fit, member, job, held)
                    if fold is None
                    else partial(gradient.fit, member, job, held, fold)
                )
            plans.append((network, members, [everyone if fold is None else held.fold == fold for fold in folds]))
        outputs = iter(hardware.side_by_side(work, rng, deadline, report))
    families = []
    for network, members, shares in plans:
        raw = torch.full((len(held.index), job.objective.width), torch.nan)
        for share, own in zip(shares, outputs, strict=False):
            raw[np.flatnonzero(share)[: len(own)]] = own.cpu()
        families.append(Family(network, [member.cpu() for member in members], raw))
    if prepared.shares_recordings:
        notes.append(
            "Calibration had to share recordings with training, so it used perturbed copies of the held-out windows. "
            "On new recordings, confidence may be too high and prediction sets too small."
        )
    return Trained(job, held, families, notes)


def _job(prepared: Prepared, options: FitOptions) -> tuple[Job, list[str]]:
    facts, cut, spec = prepared.training.facts, prepared.training.windows, prepared.spec
    objective, device = OBJECTIVES[prepared.task_name].value(prepared.task), hardware.choose_device(options.device)
    scaling = Scaling.of(cut.samples())
    mean, gain = scaling.mean.numpy()[:, 0], scaling.gain.numpy()[:, 0]
    if not gain.any():
        raise SensillaError(f"no input changes in the training data: {listing(spec.channels)}. Check --channels.")
    # Augmentation mixes samples, so it must meet the stand-in for a missing reading, not NaN.
    stand_ins = mean if any(np.isnan(cut.values[part].sum()) for part in store.ranges(len(cut.values))) else None
    movable = replace(cut, stand_ins=stand_ins, low=facts["run_low"].to_numpy(), high=facts["run_high"].to_numpy())
    deviations = np.divide(1, gain, out=np.zeros_like(gain), where=gain > 0)
    augmentation = Augmentation.suited_to(spec.channels, deviations, spec.window)
    targets = torch.from_numpy(prepared.task.encode(facts["truth"]))
    strategy = STRATEGIES[options.strategy].value
    job = Job(
        movable,
        targets,
        facts["fold"].to_numpy(),
        objective,
        strategy,
        scaling.to(device),
        augmentation,
        device,
        options.epochs,
    )
    channels = np.array(spec.channels)
    notes = []
    if len(stuck := channels[gain == 0]):
        notes.append(f"The channel {listing(stuck)} never changes in training, so the model takes no notice of it.")
    if len(flat := channels[(gain > 0) & (deviations < 1e-5 * np.maximum(np.abs(mean), 1e-2 * deviations.max()))]):
        notes.append(f"The channel {listing(flat)} is nearly flat in training. Check that it is connected.")
    return job, notes


def _member(network: Blueprint, job: Job, rng: np.random.Generator) -> Member:
    encoder = network.build(Shape(job.windows.values.shape[1], job.windows.length))
    encoder.adapt(job.scaled(rng.choice(len(job.fold), min(128, job.windows.batch_size(2**17) + 16))).cpu())
    return Member(encoder, job.objective.width).to(job.device)


def _held_out(job: Job, rng: np.random.Generator, perturbed: bool) -> HeldOut:
    """Later parts of trained-on recordings are too easy to tell members apart, unless perturbed."""
    most = int(np.clip(job.windows.batch_size(HELD_OUT_VALUES), 256, MOST_HELD_OUT))
    index = rng.permutation(np.flatnonzero(job.fold >= 0))[:most]
    mild = job.augmentation.at({kind: MILD * full for kind, full in job.augmentation.strengths.items()})
    job = replace(job, augmentation=mild)
    scaled = torch.cat([job.scaled(chunk, rng if perturbed else None).mT for chunk in job.chunks(index)]).mT
    return HeldOut(index, scaled, job.targets[index].to(job.device), job.fold[index])
