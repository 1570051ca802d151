"""Training on Ray Train. Checkpoints go to the machine that asked, so the nodes need no shared folder."""

import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import ray
from ray import train
from ray.train.torch import TorchTrainer
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sensilla.cluster import crew
from sensilla.cluster.connection import Cluster
from sensilla.errors import SensillaError
from sensilla.training.plan import Plan

RETRIES = 3


class Remote:
    """An actor, called as if it were here."""

    def __init__(self, actor: Any) -> None:
        self.actor = actor

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *values: ray.get(getattr(self.actor, name).remote(*values))


@dataclass(frozen=True)
class RayCrew(crew.Crew):
    """A worker for each GPU, or else for each node. If one is lost, the rest go on from the checkpoints."""

    cluster: Cluster = Cluster((1,), 0)  # noqa: RUF009

    def launch(self, plan: Plan, relay: crew.Relay) -> None:
        gpus, nodes = self.cluster.gpus, len(self.cluster.cores)
        cores = 1 if gpus else min(self.cluster.cores)
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor = ray.remote(crew.Relay).options(num_cpus=0, scheduling_strategy=here)
        base = actor.remote(**asdict(relay) | {"deadline": relay.deadline})
        scaling = train.ScalingConfig(
            num_workers=(1, gpus or nodes),
            use_gpu=bool(gpus),
            resources_per_worker={"CPU": cores} | ({"GPU": 1} if gpus else {}),
            placement_strategy="PACK" if gpus else "SPREAD",
        )
        given = {"plan": ray.put(plan), "base": base, "cores": cores, "is_cpu": not gpus}
        with tempfile.TemporaryDirectory() as folder:
            run = train.RunConfig(storage_path=folder, failure_config=train.FailureConfig(max_failures=RETRIES))
            try:
                TorchTrainer(_work, train_loop_config=given, scaling_config=scaling, run_config=run).fit()
            except train.TrainingFailedError as error:
                last = str(error).strip().rpartition("\n")[2]
                raise SensillaError(f"the cluster's workers failed {RETRIES + 1} times: {last}") from error
            finally:
                ray.kill(base)


def _work(given: dict[str, Any]) -> None:
    crew.work(ray.get(given["plan"]), Remote(given["base"]), given["cores"], given["is_cpu"])
