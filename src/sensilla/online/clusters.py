"""Learning with no labels: what lies close together along the data's main directions is taken to share a class."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sensilla.data.examples import Examples
from sensilla.online import heads
from sensilla.online.learner import Learner
from sensilla.strategies.pseudo_labels import links, smoothed
from sensilla.tasks import Figure, Trace
from sensilla.training.memory import clustered, means
from sensilla.training.sketch import principal_axes

DIRECTIONS, CLUSTERS_EACH, USUAL_SIZE, SURE, MOST_DOTS = 32, 4, 8, 0.6, 2000


@torch.no_grad()
def self_labelled(
    learner: Learner, examples: Examples, classes: list[Any]
) -> tuple[Tensor, list[dict[str, Any]], Figure]:
    """Gives the learner's job its targets. Returns each example's weight, and the clusters as rows and as a figure."""
    job, sample, rng = learner.job, learner.samples[0], np.random.default_rng(learner.seed)
    rows, windows = learner.memory.standard(sample.features[0]), job.windows[sample.index]
    rows = rows - rows.mean(dim=0)
    points = functional.pad(rows @ functional.normalize(principal_axes(rows, DIRECTIONS)).T, (0, 2))
    count = max(1, min(len(rows) // USUAL_SIZE, CLUSTERS_EACH * len(classes)))
    cluster = clustered(smoothed(points, links(windows, points)), count, rng)
    logits = heads.output(learner.ensemble, sample.features[0]) + learner.ensemble.decision.get_buffer("offsets")
    sureness, kind = means(logits.softmax(dim=1), cluster).max(dim=1)

    targets, weights = torch.zeros_like(job.targets), torch.zeros(len(job.targets))
    targets[sample.index], weights[sample.index] = kind[cluster], (sureness >= SURE).float()[cluster]
    learner.job = replace(job, targets=targets)
    found = []
    for number in torch.bincount(cluster).argsort(descending=True).tolist():
        first = int(sample.index[np.flatnonzero(cluster == number)[0]])
        found.append(
            {"n": int((cluster == number).sum()), "class": classes[kind[number]], "confidence": float(sureness[number])}
            | {"learned": bool(sureness[number] >= SURE)}
            | {"first": f"{examples.facts['recording'][first]} at {examples.table['start'][first]}"}
        )
    names = np.array([str(own["class"]) if own["learned"] else "unsure" for own in found])
    names = names[torch.bincount(cluster).argsort(descending=True).argsort()[cluster]][:: 1 + len(rows) // MOST_DOTS]
    dots = points[:: 1 + len(rows) // MOST_DOTS, :2].numpy()
    traces = [Trace(name, dots[names == name, 0], dots[names == name, 1], "dots") for name in np.unique(names).tolist()]
    caption = "Each window along the two main directions of the model's features, with its cluster's class."
    return weights, found, Figure("The new data", caption, ("first direction", "second direction"), traces)
