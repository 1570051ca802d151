import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sensilla
from sensilla.data import signals
from sensilla.data.align import LATENESS, Aligner
from sensilla.data.runs import Runs
from sensilla.data.spec import WindowSpec

RATIOS = st.sampled_from([1, 2, 0.5, 0.4, 1.25, 50 / 51.2, 1 / 12, 7.3])


@given(seed=st.integers(0, 999), ratio=RATIOS, rows=st.integers(2, 600), interpolates=st.booleans())
def test_any_pushes_give_the_same_samples_and_none_is_late(seed, ratio, rows, interpolates):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, 2)).astype(np.float32)
    ticks = np.append(0, rng.choice([1, 1, 1, 2, 0.5], rows - 1).cumsum())
    at_once, in_pieces, given_out = Aligner(2, ratio, interpolates), Aligner(2, ratio, interpolates), []
    for part in np.split(np.arange(rows), np.unique(rng.integers(1, rows, 20))):
        given_out.append(in_pieces.push(values[part], ticks[part]))
        assert in_pieces.given >= (ticks[part[-1]] - 1) * ratio - LATENESS * max(1, ratio) - 1
        assert len(in_pieces.recent) <= 2 * LATENESS * max(1, 1 / ratio) + in_pieces.down + 2
    whole = np.concatenate([at_once.push(values, ticks), at_once.finish()])
    np.testing.assert_allclose(np.concatenate([*given_out, in_pieces.finish()]), whole, atol=1e-9)


def aligned(seconds, function, rate):
    data = sensilla.read(pl.DataFrame({"time": seconds, "v": function(seconds)}))
    values = signals.from_data(data, WindowSpec(channels=["v"], units=[], rate=rate)).values[:, 0]
    return values[30:-30], (np.arange(len(values)) / rate)[30:-30]


@given(rate=st.sampled_from([40, 64, 100, 250, 1000]), hertz=st.floats(0.5, 8))
def test_a_tone_keeps_its_pitch_its_phase_and_its_level(rate, hertz):
    def tone(seconds):
        return 1000 + np.sin(2 * np.pi * hertz * seconds)

    values, seconds = aligned(np.arange(6 * rate) / rate, tone, 50)
    np.testing.assert_allclose(values, tone(seconds), atol=0.01)


def test_a_tone_above_the_new_rate_is_removed_not_folded():
    assert np.abs(aligned(np.arange(4000) / 1000, lambda t: np.sin(2 * np.pi * 45 * t), 50)[0]).max() < 0.01


def test_a_rate_that_changes_within_a_recording_follows_the_stamps():
    def tone(seconds):
        return np.sin(2 * np.pi * 2 * seconds)

    values, seconds = aligned(np.append(np.arange(1000) / 50, 20 + np.arange(1500) / 125), tone, 50)
    np.testing.assert_allclose(values, tone(seconds), atol=0.02)


@pytest.mark.parametrize("burst", [1, 5, 20])
def test_jitter_in_the_stamps_moves_no_reading(burst):
    rng = np.random.default_rng(0)
    arrivals = (np.arange(5000) // burst + np.repeat(rng.uniform(-0.3, 0.3, 5000 // burst), burst)) * burst / 100
    data = sensilla.read(pl.DataFrame({"time": arrivals, "v": np.sin(np.arange(5000), dtype=np.float32)}))
    np.testing.assert_array_equal(
        signals.from_data(data, WindowSpec(channels=["v"], units=[], rate=100)).values[:, 0], data.table["v"]
    )


@given(st.lists(st.tuples(st.integers(0, 49), st.integers(1, 9)), max_size=8))
def test_runs_count_like_a_mask(spans):
    start = np.array([low for low, _ in spans], int)
    end = np.minimum(50, start + np.array([length for _, length in spans], int))
    mask = ((start[:, None] <= np.arange(50)) & (np.arange(50) < end[:, None])).any(axis=0)
    runs = Runs.covering(start, end, 50)
    assert runs.spread().tolist() == mask.tolist() and runs.spread(slice(7, 31)).tolist() == mask[7:31].tolist()
    assert runs.total(np.full(51, 0), np.arange(51)).tolist() == [0, *mask.cumsum()]
