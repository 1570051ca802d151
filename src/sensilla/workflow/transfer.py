"""`--from`: a new question takes over a model's way of reading, its window and its weights."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sensilla.data import columns, store
from sensilla.data.examples import SIGNAL
from sensilla.data.recordings import Data
from sensilla.errors import SensillaError, count, first_line, listing
from sensilla.networks.blueprints import Blueprint, blueprint, suits
from sensilla.objectives.model import Member, Scaling
from sensilla.options import FitOptions, joined, samples
from sensilla.runtime.modelfile import ModelFile
from sensilla.runtime.predictor import Predictor
from sensilla.tasks import TASKS, Task
from sensilla.training.job import Job
from sensilla.training.strategy import POOLED
from sensilla.workflow.prepare import Prepared
from sensilla.workflow.restore import blueprint_of, restore
from sensilla.workflow.score import seen_by

UNLABELLED_BEFORE = "The old model has seen some of the scored data without its labels, which may flatter the score."


def inherited(start: ModelFile, data: Data, options: FitOptions) -> tuple[Data, FitOptions]:
    """With the model's task, channels and windows, wherever the user gave none."""
    manifest, spec = start.manifest, start.manifest.inputs[SIGNAL]
    if options.search or options.network != "auto":
        raise SensillaError("--from takes the network from the model, so leave out --network and --search.")
    window = spec.window - spec.horizon
    if options.window and samples(options.window, spec.rate, "--window") != window:
        raise SensillaError(f"--from keeps the model's window of {window:,} samples, so leave out --window.")
    taken: dict[str, Any] = {"window": str(window)}
    if spec.hop and not (spec.trail or spec.horizon or spec.at) and data.layout == "series":
        taken["hop"] = str(spec.hop)
    if (options.target or "").casefold() in ("", (manifest.outputs["target"] or "").casefold()):
        task = TASKS[manifest.task].value.model_validate(manifest.outputs)
        if options.task in (None, manifest.task):
            taken |= {"task": manifest.task, "horizon": spec.horizon and str(spec.horizon), "active": spec.active}
            taken |= task.remembered() | {"known": joined(task.known_inputs)}
    measured = list(
        dict.fromkeys(spec.indicators[name][0] if name in spec.indicators else name for name in spec.channels)
    )
    if not options.channels and all(columns.match(name, data.table.columns) for name in measured):
        data = replace(
            data, reading=data.reading.model_copy(update={"channels": data.reading.channels or joined(measured)})
        )
    group = columns.match(data.reading.group or "", data.table.columns)
    if not options.group and (options.test or not group or len(store.distinct(data.table[group], 2)) < 2):
        data = replace(data, reading=data.reading.model_copy(update={"group": None}))  # it may be guessed again
    return data, options.model_copy(update={k: own for k, own in taken.items() if own and not getattr(options, k)})


def networks(start: ModelFile, forms: tuple[str, ...]) -> list[Blueprint]:
    """One for each family of the model's members."""
    found = []
    for own in map(blueprint_of, start.manifest.members):
        if not suits(own.name, forms):
            raise SensillaError(f"--from: the model's network {own.name} does not suit this task.")
        own = own if own.form in forms else replace(blueprint(own.name, own.settings, forms), mixes=own.mixes)
        found += [own] * (own not in found)
    return found


def started(prepared: Prepared, start: ModelFile) -> Prepared:
    """The test side loses what the model has seen."""
    source, test, notes = Predictor(start), prepared.test, list(prepared.notes)
    theirs, ours = ((own.channels, own.shape) for own in (source.spec, prepared.spec))
    if prepared.task_name not in POOLED and theirs != ours:
        raise SensillaError(
            f"for {prepared.task_name}, --from needs the model's task, horizon and inputs: {start.manifest.task}, "
            f"{source.spec.horizon:,} steps, and {listing(source.spec.channels)}."
        )
    if test is not None and (seen := seen_by(source, test, with_labels=True)[0]).any():
        if seen.all():
            raise SensillaError("--from: the model was trained on all of the test side. Choose new data with --test.")
        test = test[~seen]
        notes.append(f"Left out {count(int(seen.sum()), 'test example')} that the model of --from was trained on.")
    if test is not None and start.manifest.trained_on.labelled and seen_by(source, test)[0].any():
        notes.append(UNLABELLED_BEFORE)
    if seen_by(source, prepared.training, with_labels=True)[0].any():
        notes.append("The model of --from has seen some of the validation data, so confidence may be too high.")
    if new := [name for name in prepared.spec.channels if name not in source.spec.channels]:
        notes.append(f"The channel {listing(new)} is new to the model, which learned how to mix it into its own.")
    trained_on = prepared.trained_on.joined(start.manifest.trained_on)
    return replace(prepared, test=test, start=start, trained_on=trained_on, notes=notes)


class Start:
    """Makes members for a job out of a model's."""

    def __init__(self, source: Predictor, task: Task, channels: list[str]) -> None:
        self.source, self.ensemble = source, restore(source)
        self.outputs = task.carried(source.task)
        self.has_same_head = type(task) is type(source.task) and source.file.manifest.task not in POOLED[:-1]
        theirs = source.spec.channels
        self.shared = {place: theirs.index(name) for place, name in enumerate(channels) if name in theirs}
        self.is_mixed, self.channels = channels != theirs, channels
        self.inputs = self.ensemble.front(self.ensemble.scaling(torch.zeros(1, *source.spec.shape))).shape[1]

    def scale(self, scaling: Scaling) -> None:
        """The channels that the model knows keep its scaling, on which its features rest."""
        for ours, theirs in self.shared.items():
            scaling.mean[ours], scaling.gain[ours] = (
                self.ensemble.scaling.mean[theirs],
                self.ensemble.scaling.gain[theirs],
            )

    def network(self, network: Blueprint) -> Blueprint:
        mixes = self.is_mixed and network.family.recipe.learner == "gradient"
        return replace(network, mixes=network.mixes or self.inputs) if mixes else network

    def member(self, network: Blueprint, place: int, job: Job, rng: np.random.Generator) -> Member:
        """From that family's member at this place, or as near as there is one."""
        specs = self.source.file.manifest.members
        family = [
            own
            for own, spec in zip(self.ensemble.members, specs, strict=True)
            if (spec.network, spec.settings) == (network.name, network.saved_settings)
        ]
        return self.carried(family[place % len(family)], job.member(network, rng).cpu()).to(job.device)

    @torch.no_grad()
    def carried(self, old: Any, member: Member) -> Member:
        is_ridge = member.encoder.recipe.learner == "ridge"
        for own in member.head.parameters() if is_ridge else []:
            own.zero_()
        if is_ridge and self.is_mixed:  # random features are better drawn again than mixed
            return member
        state = {key: own for key, own in old.state_dict().items() if self.has_same_head or not key.startswith("head.")}
        if self.outputs:
            matrix, offsets = (torch.from_numpy(own).float() for own in self.outputs)
            state |= {"head.weight": matrix @ old.head.weight, "head.bias": matrix @ old.head.bias + offsets}
        if self.is_mixed:
            mixing = state.pop("encoder.mixing.weight", None)
            if mixing is None:
                state = {key.replace("encoder.", "encoder.inner.", 1): own for key, own in state.items()}
            first = torch.eye(self.inputs) if mixing is None else mixing[..., 0]
            state["encoder.mixing.weight"] = (first @ self._mixing()).unsqueeze(2)
        try:
            member.load_state_dict(state, strict=False)
        except RuntimeError as error:
            raise SensillaError(f"--from: the model's weights do not fit this task ({first_line(error)})") from error
        return member

    def _mixing(self) -> Tensor:
        """[their channel, ours]: by name, and the rest by order if as many are left on each side."""
        ours, theirs = len(self.channels), len(self.source.spec.channels)
        left = [own for own in range(ours) if own not in self.shared]
        free = [own for own in range(theirs) if own not in self.shared.values()]
        pairs = self.shared | (dict(zip(left, free, strict=False)) if len(left) == len(free) or not self.shared else {})
        matrix = torch.zeros(theirs, ours)
        matrix[list(pairs.values()), list(pairs)] = 1
        return torch.block_diag(matrix, torch.eye(self.inputs - theirs))  # and the task's own marks
