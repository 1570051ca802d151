"""Which mixes to try: the one that was asked for, or the mildest of each kind that keeps within the limits."""

import bisect
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from torch import nn

from sensilla.compress import int8
from sensilla.compress.mixes import Mix, Workshop
from sensilla.errors import SensillaError
from sensilla.export.onnx import to_onnx
from sensilla.networks.blueprints import Blueprint, blueprints, suits
from sensilla.options import CompressOptions
from sensilla.runtime.cost import UNLIMITED, Cost
from sensilla.runtime.graph import Graph

SHARES = (0.3, 0.5, 0.65, 0.75, 0.85)
WIDTHS = (1, 0.875, 0.75, 0.625, 0.5, 0.375, 0.25, 0.125, 0.0625)
SPARE_TIME, SPARE_BYTES = 1.1, 200


def candidates(shop: Workshop, options: CompressOptions, limit: Cost) -> list[Mix]:
    student = _student(shop, options.network) if options.distill or options.network else None
    was_int8 = any(int8.rounders(shop.original.ensemble))
    asked = Mix(student, options.prune, options.low_rank, options.tensor_train, options.int8 or was_int8)
    spec, names, found = shop.prepared.spec, shop.original.output_names, []

    def cost(mix: Mix) -> Cost:
        found.append(Cost.of(Graph(to_onnx(shop.sketch(mix), spec.shape, names))))
        return found[-1]

    def fits(mix: Mix, last: Mix | None = None) -> bool:
        try:
            weights = sum(own.nbytes for own in shop.sketch(mix).members.state_dict().values())
        except SensillaError:  # the method does not suit this network
            return False
        if weights > 1.05 * limit.size and mix is not last:
            return False
        own = cost(mix)
        return Cost(own.size + SPARE_BYTES, own.latency * SPARE_TIME).within(limit)

    shop.sketch(asked)
    if limit == UNLIMITED:
        return [asked if asked.words else Mix(int8=True)]
    base = replace(asked, int8=asked.int8 or limit.size < np.inf)
    if own := next((mix for mix in (asked, base) if fits(mix)), None):
        return [own]
    ladders = [] if student else [[replace(base, **{kind: own}) for own in SHARES] for kind in ("prune", "low_rank")]  # type: ignore[arg-type]
    ladders = [ladder for ladder in ladders if not asked.shares]
    ladders.append([replace(base, student=own) for own in _narrower(student or _student(shop, None))])
    mixes = [mix for ladder in ladders for mix in _first(ladder, lambda mix, own=ladder: fits(mix, own[-1]))]  # type: ignore[misc]
    if not mixes:
        least = Cost(min(own.size for own in found), min(own.latency for own in found))
        raise SensillaError(f"the limits are too tight: no method gets below {least}.")
    return mixes


def _first(ladder: list[Mix], fits: Callable[[Mix], bool]) -> list[Mix]:
    known = cache(lambda place: fits(ladder[place]))
    place = 0 if known(0) else bisect.bisect_left(range(len(ladder)), True, lo=1, key=known)
    return ladder[place : place + 1]


def _student(shop: Workshop, network: str | None) -> Blueprint:
    """Convolutions where the original has them, since it then tells by shape and not by level."""
    manifest, objective = shop.original.members, shop.lessons.job.objective
    forms = ("table",) if manifest[0].form == "table" else objective.forms
    convolves = any(own.network == "spectral" for own in manifest) or any(
        isinstance(own, nn.Conv1d | nn.Conv2d) for own in shop.original.ensemble.modules()
    )
    usual = ["cnn"] * (convolves and "window" in forms) + ["tcn", "mlp", "autoencoder"]
    found = blueprints(network or next(name for name in usual if suits(name, forms)), shop.prepared.task_name, forms)
    if len(found) > 1 or found[0].family.recipe.learner != "gradient":
        raise SensillaError(
            f"--network {network} cannot be a student, which is one network that trains. Try cnn or mlp."
        )
    return found[0]


def _narrower(student: Blueprint) -> list[Blueprint]:
    if (key := next((own for own in ("width", "filters") if own in student.settings), None)) is None:
        return [student]
    widths = dict.fromkeys(max(1, round(student.settings[key] * share)) for share in WIDTHS)
    return [replace(student, settings=student.settings | {key: width}) for width in widths]
