"""Fitting every member, each with outputs for examples that it never learned from."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sensilla.budget import NEVER, Deadline
from sensilla.data import store
from sensilla.data.examples import Examples
from sensilla.errors import SensillaError, listing
from sensilla.networks.blueprints import Blueprint, blueprint
from sensilla.objectives import OBJECTIVES, Objective
from sensilla.objectives.model import Member, Scaling
from sensilla.options import FitOptions
from sensilla.progress import stage
from sensilla.runtime.modelfile import WEIGHTS
from sensilla.runtime.predictor import Predictor
from sensilla.strategies import Chosen
from sensilla.tasks import Task
from sensilla.training import hardware, probe
from sensilla.training.augment import Augmentation
from sensilla.training.job import Extra, HeldOut, Job, Turn
from sensilla.training.journal import Journal
from sensilla.training.plan import Piece, Plan, Site
from sensilla.training.strategy import POOLED, Strategy
from sensilla.version import VERSION
from sensilla.workflow import recipes
from sensilla.workflow.prepare import Prepared
from sensilla.workflow.transfer import Start

PASSING = {"device", "cluster", "logs", "checkpoints", "checkpoint_every", "trials"}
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


def train(
    prepared: Prepared,
    networks: list[Blueprint],
    options: FitOptions,
    deadline: Deadline = NEVER,
    site: Site | None = None,
    strategy: Chosen | None = None,
) -> Trained:
    rng, site = np.random.default_rng([options.seed, 1]), site or Site(Journal())
    strategy = strategy or Chosen.named("supervised")
    check_learners(strategy, networks)
    with (
        stage(f"Training {' and '.join(own.name for own in networks)}") as report,
        torch.random.fork_rng(),
        hardware.threads(1),
    ):
        torch.manual_seed(options.seed)
        job, notes = new_job(prepared, site.device(options.device))
        start = prepared.start and Start(Predictor(prepared.start), prepared.task, prepared.spec.channels)
        if start and prepared.task_name in POOLED:
            start.scale(job.scaling)
        job = replace(job, strategy=strategy, epochs=options.epochs, is_first=not start)
        job.objective.loss_name = options.loss or job.objective.losses[0]
        held = held_out(job, rng, perturbed=prepared.shares_recordings)
        if job.augmentation and job.augmentation.strengths:
            probes = [job.member(blueprint(name, settings), rng) for name, settings in probe.NETWORKS.items()]
            job = replace(job, augmentation=probe.harmless(probes, job, held, Turn(rng, deadline.share(0.2))))
        job = strategy().arranged(job, Turn(rng, deadline))
        everyone, key = np.ones(len(held.index), bool), identity(prepared, options)
        pieces: list[Piece] = []
        plans = []
        for network in map(start.network, networks) if start else networks:
            members, folds = [], _folds(network, job, held)
            for place, fold in enumerate(folds, 1):
                members.append(
                    member := start.member(network, place - 1, job, rng) if start else job.member(network, rng)
                )
                member.encoder.recipe = recipes.tuned(
                    member.encoder.recipe, options, strategy.part.value.pace if start else 1
                )
                name = hashlib.sha256(f"{key} {len(pieces)} {member!r}".encode()).hexdigest()[:16]
                pieces.append(Piece(member, fold, rng.spawn(1)[0], name, f"{site.prefix}{network.name}-{place}"))
            plans.append((network, members, [everyone if fold is None else held.fold == fold for fold in folds]))
        outputs = iter(site.carry_out(Plan(job, held, pieces), deadline, report))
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
    if job.objective.loss_name == "weighted":
        notes.append("Every class counts alike, so the probabilities are those of a world in which none is rare.")
    return Trained(job, held, families, notes)


def check_learners(strategy: Chosen, networks: list[Blueprint]) -> None:
    """Members that a strategy cannot teach learn as usual, but it must teach some."""
    learners = {own.family.recipe.learner for own in networks}
    if not learners & {"none", *strategy.part.supports}:
        raise SensillaError(f"--strategy {strategy.part.name} cannot train {networks[0].name}. Try --network cnn.")


def _folds(network: Blueprint, job: Job, held: HeldOut) -> list[int | None]:
    """For each member, the fold that it must not learn from."""
    recipe = network.family.recipe
    if recipe.learner != "gradient":
        return [None]
    folds: list[int | None] = [fold for fold in job.folds if fold in held.fold]
    return folds * (recipe.copies if len(folds) == 1 and job.objective.decision().adds_members else 1)


def identity(prepared: Prepared, options: FitOptions) -> str:
    """It changes with the training data, and with any option that changes what is learned."""
    digest, training = hashlib.sha256(), prepared.training
    for text in (VERSION, options.model_dump_json(exclude=PASSING), prepared.trained_on.model_dump_json()):
        digest.update(text.encode())
    for values in (training.windows.start, training.facts["fold"].to_numpy(), prepared.task.encode(training)):
        digest.update(np.ascontiguousarray(values).data)
    digest.update(f"{prepared.unlabelled is None} {prepared.old is None} {len(prepared.others)}".encode())
    digest.update(prepared.start.contents[WEIGHTS] if prepared.start else b"")
    return digest.hexdigest()


def new_job(prepared: Prepared, device: torch.device, scaling: Scaling | None = None) -> tuple[Job, list[str]]:
    spec, training = prepared.spec, prepared.training
    objective = OBJECTIVES[prepared.task_name].value(prepared.task, spec)
    mean, deviations = (fresh := objective.scaling()).adapt(training.windows)
    if not (scaling or deviations.any()):
        raise SensillaError(f"no input changes in the training data: {listing(spec.channels)}. Check --channels.")
    scaling = scaling or fresh
    augmentation = Augmentation.suited_to(spec.channels, mean, deviations, spec.window) if objective.augments else None
    objective.front.to(device)

    def extra(examples: Examples, task: Task = prepared.task, own: Objective = objective) -> Extra:
        cut, facts = examples.windows, examples.facts
        if augmentation:  # it mixes samples, so it must meet the stand-in for a missing reading, not NaN
            has_holes = any(np.isnan(cut.values[part].sum()) for part in store.ranges(len(cut.values)))
            low, high = facts["run_low"].to_numpy(), facts["run_high"].to_numpy()
            cut = replace(cut, stand_ins=mean.astype(np.float32) if has_holes else None, low=low, high=high, pads=False)
        is_bare = examples is prepared.unlabelled
        targets = np.zeros(len(examples), np.int64) if is_bare else task.encode(examples)
        own.front = objective.front
        return Extra(cut, torch.from_numpy(targets), facts["fold"].to_numpy(), own)

    job = Job(
        **vars(extra(training)),
        strategy=Strategy,
        scaling=scaling.to(device),
        augmentation=augmentation,
        device=device,
        bags=prepared.task.bags(training),
        unlabelled=extra(prepared.unlabelled) if prepared.unlabelled else None,
        old=extra(prepared.old) if prepared.old else None,
        others=tuple(extra(own, task, OBJECTIVES[name].value(task, spec)) for name, task, own in prepared.others),
    )
    channels, measured = np.array(spec.channels), np.array([name not in spec.indicators for name in spec.channels])
    notes = []
    if len(stuck := channels[measured & (deviations == 0)]):
        notes.append(f"The channel {listing(stuck)} never changes in training, so {scaling.when_stuck}.")
    is_flat = (deviations > 0) & (deviations < 1e-5 * np.maximum(np.abs(mean), 1e-2 * deviations.max()))
    if len(flat := channels[measured & is_flat & (spec.window > 1)]):
        notes.append(f"The channel {listing(flat)} is nearly flat in training. Check that it is connected.")
    return job, notes


def held_out(job: Job, rng: np.random.Generator, perturbed: bool) -> HeldOut:
    """Later parts of trained-on recordings are too easy to tell members apart, unless perturbed."""
    index = job.objective.held_out(np.flatnonzero(job.fold >= 0), job.windows, rng)
    if job.augmentation:
        mild = {kind: MILD * full for kind, full in job.augmentation.strengths.items()}
        job = replace(job, augmentation=job.augmentation.at(mild) if perturbed else None)
    inputs, targets = zip(*(job.batch(chunk, rng) for chunk in job.chunks(index)), strict=True)
    return HeldOut(index, torch.cat([own.mT for own in inputs]).mT, torch.cat(targets), job.fold[index])
