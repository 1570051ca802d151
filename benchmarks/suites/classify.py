"""The main job beside each data set's best peer: accuracy, time, memory, and the latency of one window."""

import sys
from collections.abc import Iterator
from statistics import mean, median

from benchmarks.commands import FIT
from benchmarks.harness import SENSILLA, WORKERS, Bench, Table

PEERS = {"watch_exercises": "MultiRocketHydra", "hapt": "MiniRocket", "cwru": "MultiRocketHydra"}


def run(bench: Bench) -> Iterator[Table]:
    quality, cost, latency = [], [], []
    for name, peer in PEERS.items():
        model, script = bench.scratch / f"{name}.sensilla", [bench.peers, WORKERS / "aeon_peer.py", name, peer]
        peer_latency = bench.time(*script, 0, "latency").result["seconds"]  # this also fills its compiler's cache
        ours, theirs = [], []
        for seed in range(bench.seeds):
            ours.append(bench.time(SENSILLA, "fit", *FIT[name], "--seed", seed, "--json", "-o", model))
            theirs.append(bench.time(*script, seed))
        scores, peer_scores = [run.result["test"] for run in ours], [run.result for run in theirs]
        if scores[0]["n"] != peer_scores[0]["n"]:
            raise SystemExit(f"{name}: Sensilla scored {scores[0]['n']} windows and the peer {peer_scores[0]['n']}.")
        quality.append([
            f"`{name}`", f"{scores[0]['n']:,}", _accuracies(scores), f"{peer} {_accuracies(peer_scores)}",
            f"{mean(score['calibration_error'] for score in scores):.3f}",
            f"{mean(score['coverage'] for score in scores):.3f}",
        ])  # fmt: skip
        seconds, peer_seconds = (median(run.seconds for run in runs) for runs in (ours, theirs))
        memory, peer_memory = (median(run.peak_gb for run in runs) for runs in (ours, theirs))
        cost.append([
            f"`{name}`", f"{seconds:.1f} s", f"{peer_seconds:.1f} s", f"{seconds / peer_seconds:.2f}",
            f"{memory:.2f} GB", f"{peer_memory:.2f} GB", f"{memory / peer_memory:.2f}",
        ])  # fmt: skip
        one = bench.time(sys.executable, WORKERS / "latency.py", model).result
        cells = [f"{one[call] * 1e3:.2f} ms ({one[call] / peer_latency:.3f})" for call in ("run", "predict")]
        latency.append([f"`{name}`", *cells, f"{peer_latency * 1e3:.2f} ms"])
    yield Table(
        "accuracy", ["Data", "Test windows", "Sensilla", "Peer", "Calibration error", "90% set coverage"], quality
    )
    yield Table("cost", ["Data", "Time", "Peer's", "Ratio", "Peak memory", "Peer's", "Ratio"], cost)
    yield Table("latency", ["Data", "`model.run` (ratio)", "`model.predict` (ratio)", "Peer"], latency)


def _accuracies(scores: list[dict[str, float]]) -> str:
    values = [score["accuracy"] for score in scores]
    return f"{mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"
