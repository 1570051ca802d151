"""A search's trials side by side on Ray Tune, proposed and pruned by the same study as on one machine."""

import os
import pickle
import tempfile
from dataclasses import asdict
from functools import partial
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from sensilla.cluster.connection import Cluster
from sensilla.cluster.ray_train import RETRIES
from sensilla.machine import CORES
from sensilla.networks import NETWORKS
from sensilla.parts import Part, Registry
from sensilla.search.contest import Contest, Outcome, Runner, Trial
from sensilla.search.lineup import Lineup
from sensilla.strategies import STRATEGIES
from sensilla.training.journal import Journal
from sensilla.training.plan import Site

REGISTRIES: tuple[Registry[Any], ...] = (NETWORKS, STRATEGIES)


class Bridge(Searcher, tune.Stopper):  # type: ignore[misc]
    def __init__(self, lineup: Lineup) -> None:
        super().__init__()
        self.lineup = lineup
        self.trials: dict[str, Trial] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Tune would write the data to disk with it. The lineup keeps its own checkpoints."""
        return {}

    def suggest(self, trial_id: str) -> dict[str, Any] | str:
        if not (trial := self.lineup.next()):
            return Searcher.FINISHED
        self.trials[trial_id] = trial
        return {"trial": asdict(trial)}

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        if "outcome" in result or trial_id not in self.trials:
            return True
        return self.lineup.should_prune(self.trials[trial_id].number, result["check"], result["loss"])

    def stop_all(self) -> bool:
        return False

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        trial, result = self.trials.pop(trial_id), result or {}
        about = {"number": trial.number, "entry": trial.entry, "seconds": result.get("time_total_s", 0.0)}
        end = (
            {"status": "failed", "reason": "its worker kept failing. See Ray's logs."}
            if error
            else {"status": "pruned"}
        )
        self.lineup.record(pickle.loads(result["outcome"]) if "outcome" in result else Outcome(about | end))


def runner(cluster: Cluster) -> Runner:
    return partial(_run, cluster)


def _run(cluster: Cluster, lineup: Lineup, site: Site) -> None:
    os.environ.setdefault("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS", "1")
    os.environ.setdefault("TUNE_DISABLE_STRICT_METRIC_CHECKING", "1")
    bridge, parts = Bridge(lineup), [list(registry) for registry in REGISTRIES]
    attempt = tune.with_parameters(_attempt, contest=lineup.contest, parts=parts)
    slots = cluster.gpus or sum(cluster.cores)
    with tempfile.TemporaryDirectory() as folder:
        tune.Tuner(
            tune.with_resources(attempt, {"cpu": 1, "gpu": int(cluster.gpus > 0)}),
            tune_config=tune.TuneConfig(
                search_alg=bridge, num_samples=-1, max_concurrent_trials=slots, reuse_actors=True
            ),
            run_config=tune.RunConfig(
                storage_path=folder, stop=bridge, verbose=0, failure_config=tune.FailureConfig(max_failures=RETRIES)
            ),
        ).fit()
    if bridge.trials:  # Tune takes Ctrl-C for itself, and returns
        raise KeyboardInterrupt


def _attempt(config: dict[str, Any], contest: Contest, parts: list[list[Part[Any]]]) -> None:
    os.environ[CORES] = "1"
    for registry, own in zip(REGISTRIES, parts, strict=True):  # with those that the user registered
        registry.parts |= {part.name: part for part in own}
    site = Site(Journal(), watch=lambda check, loss: tune.report({"check": check, "loss": loss}))
    tune.report({"outcome": pickle.dumps(contest.attempt(Trial(**config["trial"]), site))})
