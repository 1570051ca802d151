"""Learning with no labels: what lies close in time, or along the data's main directions, is likely to share a class."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from sensilla.data.examples import Examples
from sensilla.online import heads
from sensilla.online.learner import Learner
from sensilla.strategies.pseudo_labels import links, smoothed
from sensilla.tasks import Figure, Trace
from sensilla.training.memory import clustered, means
from sensilla.training.sketch import principal_axes

DIRECTIONS, CLUSTERS_EACH, USUAL_SIZE, MOST_DOTS = 32, 4, 8, 2000
SURE = 0.6


@torch.no_grad()
def self_labelled(
    learner: Learner, examples: Examples, classes: list[Any]
) -> tuple[list[dict[str, Any]], list[Figure]]:
    """Gives the learner's job its targets. Returns the clusters, as rows and as a figure."""
    job, sample, rng = learner.job, learner.samples[0], np.random.default_rng(learner.seed)
    rows, windows = learner.memory.standard(sample.features[0]), job.windows[sample.index]
    rows = rows - rows.mean(dim=0)
    points = functional.pad(rows @ functional.normalize(principal_axes(rows, DIRECTIONS)).T, (0, 2))
    count, joins = max(1, min(len(rows) // USUAL_SIZE, CLUSTERS_EACH * len(classes))), links(windows, points)
    cluster = clustered(smoothed(points, joins), count, rng)
    logits = heads.output(learner.ensemble, sample.features[0]) + learner.ensemble.decision.get_buffer("offsets")
    votes = means(logits.softmax(dim=1), cluster)
    guesses = (votes[cluster] + smoothed(logits.softmax(dim=1), joins)).argmax(dim=1)
    sureness, kind = votes.max(dim=1)

    learner.job = replace(job, targets=job.targets.index_put((torch.from_numpy(sample.index),), guesses))
    found = []
    for number in torch.bincount(cluster).argsort(descending=True).tolist():
        first = int(sample.index[np.flatnonzero(cluster == number)[0]])
        found.append(
            {"n": int((cluster == number).sum()), "class": classes[kind[number]], "confidence": float(sureness[number])}
            | {"is_sure": bool(sureness[number] >= SURE)}
            | {"first": f"{examples.facts['recording'][first]} at {examples.table['start'][first]}"}
        )
    names = np.array([str(own["class"]) if own["is_sure"] else "unsure" for own in found])
    names = names[torch.bincount(cluster).argsort(descending=True).argsort()[cluster]][:: 1 + len(rows) // MOST_DOTS]
    dots = points[:: 1 + len(rows) // MOST_DOTS, :2].numpy()
    traces = [Trace(name, dots[names == name, 0], dots[names == name, 1], "dots") for name in np.unique(names).tolist()]
    caption = "Each window along the two main directions of the model's features, with its cluster's class."
    return found, [Figure("The new data", caption, ("first direction", "second direction"), traces)]
