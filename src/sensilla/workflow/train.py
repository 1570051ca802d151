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
from sensilla.networks import Blueprint, blueprint
from sensilla.objectives import OBJECTIVES
from sensilla.objectives.model import Member, Scaling
from sensilla.options import FitOptions
from sensilla.progress import stage
from sensilla.strategies import STRATEGIES
from sensilla.strategies.supervised import Supervised
from sensilla.training import gradient, hardware, probe, ridge
from sensilla.training.augment import Augmentation
from sensilla.training.job import HeldOut, Job, Turn, in_batches
from sensilla.workflow.prepare import Prepared

PRETRAINED_EXAMPLES = 256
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
        job, notes = new_job(prepared, options.device)
        job = replace(job, strategy=STRATEGIES[options.strategy].value, epochs=options.epochs)
        held = held_out(job, rng, perturbed=prepared.shares_recordings)
        if job.augmentation and job.augmentation.strengths:
            probes = [new_member(blueprint(name, settings), job, rng) for name, settings in probe.NETWORKS.items()]
            job = replace(job, augmentation=probe.harmless(probes, job, held, Turn(rng, deadline.share(0.2))))
        everyone = np.ones(len(held.index), bool)
        work: list[Callable[[Turn], Tensor]] = []
        plans = []
        for network in networks:
            learner = network.family.recipe.learner
            if learner != "none" and learner not in STRATEGIES[options.strategy].supports:
                raise SensillaError(f"--strategy {options.strategy} cannot train {network.name}. Try --network cnn.")
            folds = [None] if learner != "gradient" else [fold for fold in job.folds if fold in held.fold]
            if learner == "gradient" and len(folds) == 1 and job.objective.decision().adds_members:
                folds *= network.family.recipe.copies
            members = [new_member(network, job, rng) for _ in folds]
            for member, fold in zip(members, folds, strict=True):
                closed = ridge.fit if learner == "ridge" else _as_it_is
                work.append(
                    partial(closed, member, job, held)
                    if fold is None
                    else partial(gradient.fit, member, job, held, fold)
                )
            plans.append((network, members, [everyone if fold is None else held.fold == fold for fold in folds]))
        outputs = iter(hardware.side_by_side(work, rng, deadline, report, learner != "ridge"))
    families = []
    for network, members, shares in plans:
        raw = torch.full((len(held.index), job.objective.width), torch.nan)
        votes = torch.zeros(len(raw), 1)
        for share, own in zip(shares, outputs, strict=False):
            rows = np.flatnonzero(share)[: len(own)]
            votes[rows] += 1
            raw[rows] = torch.lerp(raw[rows].nan_to_num(), own.cpu(), 1 / votes[rows])
        families.append(Family(network, [member.cpu() for member in members], raw))
    if prepared.shares_recordings and job.augmentation:
        notes.append(
            "Calibration had to share recordings with training, so it used perturbed copies of the held-out windows. "
            "On new recordings, confidence may be too high and prediction sets too small."
        )
    return Trained(job, held, families, notes)


def _as_it_is(member: Member, job: Job, held: HeldOut, turn: Turn) -> Tensor:
    """A pretrained network is only calibrated, on as few examples as will do, since it is costly."""
    return in_batches(member.eval(), held.inputs[:PRETRAINED_EXAMPLES], turn.deadline)


def new_job(prepared: Prepared, device_name: str | None, scaling: Scaling | None = None) -> tuple[Job, list[str]]:
    facts, cut, spec = prepared.training.facts, prepared.training.windows, prepared.spec
    objective, device = (
        OBJECTIVES[prepared.task_name].value(prepared.task, spec),
        hardware.choose_device(device_name),
    )
    mean, deviations = (fresh := objective.scaling()).adapt(cut)
    scaling = scaling or fresh
    if not deviations.any():
        raise SensillaError(f"no input changes in the training data: {listing(spec.channels)}. Check --channels.")
    augmentation = None
    if objective.augments:
        # Augmentation mixes samples, so it must meet the stand-in for a missing reading, not NaN.
        has_holes = any(np.isnan(cut.values[part].sum()) for part in store.ranges(len(cut.values)))
        low, high = facts["run_low"].to_numpy(), facts["run_high"].to_numpy()
        cut = replace(cut, stand_ins=mean.astype(np.float32) if has_holes else None, low=low, high=high, pads=False)
        augmentation = Augmentation.suited_to(spec.channels, mean, deviations, spec.window)
    objective.front.to(device)
    targets, fold = torch.from_numpy(prepared.task.encode(prepared.training)), facts["fold"].to_numpy()
    job = Job(cut, targets, fold, objective, Supervised, scaling.to(device), augmentation, device)
    channels, measured = np.array(spec.channels), np.array([name not in spec.indicators for name in spec.channels])
    notes = []
    if len(stuck := channels[measured & (deviations == 0)]):
        notes.append(f"The channel {listing(stuck)} never changes in training, so {scaling.when_stuck}.")
    is_flat = (deviations > 0) & (deviations < 1e-5 * np.maximum(np.abs(mean), 1e-2 * deviations.max()))
    if len(flat := channels[measured & is_flat & (spec.window > 1)]):
        notes.append(f"The channel {listing(flat)} is nearly flat in training. Check that it is connected.")
    return job, notes


def new_member(network: Blueprint, job: Job, rng: np.random.Generator) -> Member:
    member, size = job.objective.member(network), job.windows.batch_size(2**17) + 16
    member.adapt(job.batch(rng.choice(len(job.fold), min(128 if job.windows.length > 1 else 4096, size)))[0].cpu())
    return member.to(job.device)


def held_out(job: Job, rng: np.random.Generator, perturbed: bool) -> HeldOut:
    """Later parts of trained-on recordings are too easy to tell members apart, unless perturbed."""
    index = job.objective.held_out(np.flatnonzero(job.fold >= 0), job.windows, rng)
    if job.augmentation:
        mild = {kind: MILD * full for kind, full in job.augmentation.strengths.items()}
        job = replace(job, augmentation=job.augmentation.at(mild) if perturbed else None)
    inputs, targets = zip(*(job.batch(chunk, rng) for chunk in job.chunks(index)), strict=True)
    return HeldOut(index, torch.cat([own.mT for own in inputs]).mT, torch.cat(targets), job.fold[index])
