"""Compression, the exported C beside emx-onnx-cgen's, and shared work."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

import polars as pl

from benchmarks.boards import BOARDS, Board
from benchmarks.commands import FIT
from benchmarks.harness import SENSILLA, WORKERS, Bench, Table

WATCH = FIT["watch_exercises"]
METHODS = ["--int8", "--prune --int8", "--low-rank --int8", "--tensor-train --int8", "--distill", "--distill --int8"]
METHODS += ["--max-size 16kB"]


def run(bench: Bench) -> Iterator[Table]:
    yield _compression(bench)
    yield _firmware(bench)
    yield _sharing(bench)


def _compression(bench: Bench) -> Table:
    found: dict[str, list[tuple[dict[str, float], float]]] = {name: [] for name in ["`auto`", *METHODS]}
    for seed in range(bench.seeds)[::-1]:
        fitted = bench.time(SENSILLA, "fit", *WATCH, "--seed", seed, "--json", "-o", auto := _model(bench, "auto"))
        for method in METHODS:
            options = [*method.split(), "--max-drop", "50%", "--seed", seed, "--json", "-o", _model(bench, method)]
            made = bench.time(SENSILLA, "compress", auto, WATCH[0], *options)
            found[method].append((made.result["compression"]["after"], made.seconds))
        found["`auto`"].append((made.result["compression"]["before"], fitted.seconds))
    rows = [
        [
            name if name.startswith("`") else f"`{name}`",
            f"{mean(own['accuracy'] for own, _ in runs):.3f}",
            f"{mean(own['coverage'] for own, _ in runs):.3f}",
            f"{mean(own['size'] for own, _ in runs) / 1e3:.0f}",
            f"{mean(own['latency'] for own, _ in runs) * 1e6:.0f}",
            f"{mean(seconds for _, seconds in runs):.0f}",
        ]
        for name, runs in found.items()
    ]
    return Table("compression", ["Model", "Accuracy", "Coverage", "kB", "µs a window", "Seconds to make"], rows)


def _model(bench: Bench, method: str) -> Path:
    return bench.scratch / f"{re.sub(r'[^a-z0-9]', '', method)}.sensilla"


def _firmware(bench: Bench) -> Table:
    """On the readings of a test subject, since zeros after a ReLU save work."""
    data = pl.read_csv(bench.data / WATCH[0]).filter(subject=8)
    samples = data.select("ax", "ay", "az", "wx", "wy", "wz").group_by(data["recording"], maintain_order=True).head(128)
    listed = ",".join(f"{{{','.join(map(str, row[1:]))}}}" for row in samples.rows())
    rows, peer = [], {}
    for name, method in [("float", "--distill"), ("int8", "--distill --int8")]:
        folder = bench.scratch / name
        stated = bench.time(SENSILLA, "export", _model(bench, method), "--to", "c", "--json", "-o", folder).result
        (folder / "samples.h").write_text(
            f"#define SAMPLES {samples.height}\nstatic const float samples[][6] = {{{listed}}};"
        )
        (folder / "count.c").write_bytes((WORKERS / "instructions.c").read_bytes())
        cells = []
        for board in (BOARDS["Cortex-M4"], BOARDS["RISC-V"]):
            model = board.compile(folder / "model.c")
            board.run(board.compile(folder / "selftest.c"), model).check_returncode()
            ours, answers = board.run(board.compile(folder / "count.c"), model).stdout.split()
            if name == "float":
                theirs = _peer(bench, board, folder, method)
                peer[board.compiler], same = board.run(
                    board.compile(folder / "count.c", "-DPEER"), theirs, model
                ).stdout.split()
                assert same == answers, "the peer gave other classes"
            cells.append(f"{int(ours):,} ({int(ours) / int(peer[board.compiler]):.2f})")
        flash = _flash(BOARDS["Cortex-M4"], folder)
        rows.append([f"Sensilla, {name}", f"{flash / 1e3:.1f}", f"{stated['ram'] / 1e3:.1f}", *cells])
    rows.append(["emx-onnx-cgen, float", "", "", *(f"{int(own):,}" for own in peer.values())])
    return Table("firmware", ["C", "Flash, kB", "RAM, kB", "Cortex-M4 instructions (ratio)", "RV32IMAC"], rows)


def _flash(board: Board, folder: Path) -> int:
    """With the parts of the C library that it calls."""
    linked, entry = folder / "alone.elf", ["-nostartfiles", "-Wl,-e,model_push,-u,model_reset,--gc-sections"]
    subprocess.run(
        [board.compiler, *board.flags, board.compile(folder / "model.c"), *entry, "-lm", "-o", linked], check=True
    )
    return board.flash(linked)


def _peer(bench: Bench, board: Board, folder: Path, method: str) -> Path:
    if not (source := folder / "peer.c").exists():
        bench.time(SENSILLA, "export", _model(bench, method), "--to", "onnx", "--json", "-o", folder)
        bench.time(sys.executable, "-m", "onnxruntime.tools.make_dynamic_shape_fixed", "--dim_param", "batch",
                   "--dim_value", 1, folder / "model.onnx", folder / "fixed.onnx")  # fmt: skip
        no_heap = ["--large-temp-threshold", 0, "--large-weight-threshold", 0]
        bench.time(
            bench.peers.with_name("emx-onnx-cgen"),
            "compile",
            folder / "fixed.onnx",
            source,
            "--model-name",
            "peer",
            *no_heap,
        )
    return board.compile(source)


def _sharing(bench: Bench) -> Table:
    rows = []
    for network in ("cnn", "auto"):
        for kind, window in [("predict", 128), ("streams", 512)]:
            model = _model(bench, f"{network}{window}")
            bench.time(SENSILLA, "fit", *WATCH[:-4], "--window", window, "--network", network, "--json", "-o", model)
            own = bench.time(sys.executable, WORKERS / "sharing.py", kind, model, WATCH[0]).result
            calls = (
                {"`predict`": "frame"}
                if kind == "predict"
                else {"64 streams, `run`": "arrays", "64 streams, `push`": "frame"}
            )
            rows += [
                [f"`{network}`", call, f"{own[key]:.1f}"]
                + [f"{own[beside]:.0f} ({own[beside] / own[key]:.1f})" for beside in ("singly", "batched")]
                for call, key in calls.items()
            ]
    return Table("sharing", ["Network", "Call", "µs a decision", "Window by window (ratio)", "In its best batch"], rows)
