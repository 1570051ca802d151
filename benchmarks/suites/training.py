"""Training beside tsai, for each network of which it has a counterpart."""

import json
import sys
from collections.abc import Iterator

from benchmarks.harness import WORKERS, Bench, Table, peer_python

COUNTERPARTS: dict[str, tuple[str, dict[str, object]]] = {
    "fcn": ("FCN", {}),
    "resnet": ("ResNet", {}),
    "inception": ("InceptionTime", {}),
    "xception": ("XceptionTime", {}),
    "tcn": ("TCN", {"layers": [48] * 4, "ks": 7}),
    "mlp": ("MLP", {"layers": [256] * 3}),
    "rnn": ("RNN", {"hidden_size": 64}),
    "lstm": ("LSTM", {"hidden_size": 64}),
    "gru": ("GRU", {"hidden_size": 64}),
    "transformer": ("TST", {"n_layers": 2, "d_model": 64, "n_heads": 4, "d_ff": 256}),
}


def run(bench: Bench) -> Iterator[Table]:
    # tsai needs another scikit-learn than the other peers do.
    home = bench.peers.parent.parent
    tsai, windows = peer_python(home.with_name(f"{home.name}-tsai"), "tsai-requirements.txt"), bench.scratch / "w.npz"
    bench.time(sys.executable, WORKERS / "training.py", "windows", windows)
    rows = []
    for network, (name, settings) in COUNTERPARTS.items():
        ours = bench.time(sys.executable, WORKERS / "training.py", "sensilla", network).result
        theirs = bench.time(tsai, WORKERS / "tsai_peer.py", windows, name, json.dumps(settings)).result
        figures = [f"{own[key]:,.0f}" for key in ("weights", "rate") for own in (ours, theirs)]
        rows.append([f"`{network}`", name, *figures, f"{ours['rate'] / theirs['rate']:.2f}"])
    yield Table("training", ["Network", "tsai's", "Weights", "tsai's", "Windows a second", "tsai's", "Ratio"], rows)
