import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from makers import HERTZ, activities, recording

import sensilla
from sensilla import SensillaError
from sensilla.options import FitOptions
from sensilla.workflow.prepare import prepare


def prepared(frame, cross_fit=True, **options):
    reading = {
        name: options.pop(name) for name in ("group", "ignore", "channels", "define", "target") if name in options
    }
    data = sensilla.read(frame, **{"target": "activity"} | reading)
    return prepare(data, FitOptions.of(options), cross_fit=cross_fit)


def sides(result):
    """The samples under the windows of the test side and of each fold."""
    fold = result.training.facts["fold"].to_numpy()
    return [
        result.test.windows.covered().spread(),
        *(result.training.windows[fold == own].covered().spread() for own in np.unique(fold)),
    ]


@given(
    seed=st.integers(0, 999),
    recordings=st.integers(1, 12),
    episodes=st.integers(1, 6),
    grouped=st.booleans(),
    hop=st.integers(1, 40),
    cross_fit=st.booleans(),
)
def test_no_sample_is_on_two_sides_and_every_class_is_learned(seed, recordings, episodes, grouped, hop, cross_fit):
    rng = np.random.default_rng(seed)
    episodes = max(episodes, 4 - recordings)
    frames = []
    for number in range(recordings):
        labels = np.repeat((np.arange(episodes) + number) % 3, rng.integers(700, 900, episodes))
        frames.append(pl.DataFrame({"v": rng.normal(size=len(labels)), "activity": labels, "who": number // 2}))
    group = {"group": "who"} if grouped and recordings > 8 else {"ignore": "who"}
    result = prepared(frames, cross_fit, window=32, hop=hop, seed=seed, **group)
    masks = sides(result)
    assert np.sum(masks, axis=0).max() == 1
    assert result.task.classes == [0, 1, 2]
    if result.split["by"] == "time":
        near_test = np.convolve(masks[0], np.ones(65), "same") > 0
        same_recording = np.repeat(np.arange(recordings), [len(frame) for frame in frames])
        edges = np.convolve(np.diff(same_recording, prepend=0) != 0, np.ones(67), "same") > 0
        assert not (near_test & np.any(masks[1:], axis=0) & ~edges).any()
    else:
        unit = "group" if "group" in group else "recording"
        assert not set(result.test.facts[unit]) & set(result.training.facts[unit])


def test_the_unit_is_the_group_else_the_recording_else_time():
    split = prepared(activities()).split
    assert split["by"] == "subject" and sorted(split["train"] + split["test"]) == [1, 2, 3, 4, 5, 6]
    assert sorted(subject for fold in split["folds"] for subject in fold) == split["train"]
    assert prepared(activities().drop("subject")).split["by"] == "recording"
    by_time = prepared(activities([1], rows=3000).drop("subject"), window=50).split
    assert by_time["by"] == "time" and by_time["test"][0] == "recording=10 rows 2401-3000"


def test_fixed_sides():
    split = prepared(activities(), train="subject <= 3", valid="subject = 4", test="subject = 6").split
    assert (split["train"], split["valid"], split["folds"], split["test"]) == ([1, 2, 3], [4], [], [6])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "subject", "test": "row > 400"}, "cuts through --group subject"),
        ({"group": "subject", "valid": "recording = 10"}, "cuts through --group subject: 1 "),
        ({"test": "subject > 3", "valid": "subject > 4"}, "share"),
        ({"test": "subject > 9"}, "matches no row"),
        ({"test": "subject > 0"}, "no row to train on"),
        ({"group": "activity"}, "also the target"),
    ],
)
def test_bad_splits_are_refused(options, message):
    with pytest.raises(SensillaError, match=message):
        prepared(activities(), **options)


def test_test_data_may_not_share_a_group():
    with pytest.raises(SensillaError, match="cuts through --group subject: 6 "):
        sensilla.fit(activities(), test_data=activities([6, 7], seed=1), target="activity", group="subject")


def test_test_data_with_no_group_is_not_called_a_new_group():
    data, tested = (
        sensilla.read(activities(), target="activity"),
        sensilla.read(activities([7]).drop("subject"), target="activity"),
    )
    result = prepare(data, FitOptions(), tested)
    assert result.split["by"] == "recording" and any("was not checked" in note for note in result.notes)


def test_a_group_that_was_only_guessed_gives_way_with_a_note():
    result = prepared(activities(), test="row > 400", window=32)
    assert result.split["by"] == "time" and any("same subject is on two sides" in note for note in result.notes)


def test_a_class_with_one_recording_always_trains():
    rare = recording("run", seed=9).with_columns(recording=99, subject=1, activity=pl.lit("jump"))
    for seed in range(5):
        facts = prepared(pl.concat([activities(), rare]), seed=seed).training.facts
        assert set(facts.filter(truth="jump")["fold"]) == {-1}


def test_the_window_is_chosen_from_the_training_side_alone():
    usual = activities(range(1, 9), rows=1100)
    brief = activities(range(9, 60), rows=280)
    assert prepared(pl.concat([usual, brief]), test="subject >= 9").spec.window == 128


def test_a_window_takes_its_majority_class_and_unlabelled_windows_are_left_out():
    labels = ["a"] * 14 + ["b"] * 9 + [None] * 17
    frames = [recording("walk", 40, seed).with_columns(activity=pl.Series(labels)) for seed in range(8)]
    assert prepared(frames, window=10, hop=10).test.facts["truth"].to_list() == ["a", "b"] * 2


def test_nothing_that_gives_the_answer_away_is_an_input():
    code = pl.col("activity").replace_strict({name: float(hertz) for name, hertz in HERTZ.items()})
    frame = activities().with_columns(
        n=pl.int_range(pl.len()),
        packet=pl.int_range(pl.len()) % 256,
        sample_id=pl.int_range(pl.len()).shuffle(1),
        weight=pl.col("subject") * 7.5,
        code=code,
        class_id=code.shuffle(1),
        hint=code + pl.col("x") / 100,
    )
    result = prepared(frame)
    assert result.spec.channels == ["x", "y", "z", "hint"]
    assert any(note.startswith("One reading of hint alone") for note in result.notes)
    defined = prepared(frame, define=["fast = hint > 4", "twice = hint * 2", "size = x * y"], target="fast")
    assert defined.spec.channels == ["x", "y", "z", "size"]
    with pytest.raises(SensillaError, match="gives the target away"):
        prepared(frame, channels="x,activity")


def test_spellings_of_a_class_are_one_class():
    frame = activities().with_columns(
        activity=pl.when(subject=2).then(pl.col("activity").str.to_uppercase() + " ").otherwise("activity")
    )
    assert prepared(frame).task.classes == ["idle", "run", "walk"]


def test_a_plain_group_is_used_whatever_else_is_given():
    assert prepared(sensilla.read(activities(), series="recording")).split["by"] == "subject"
    crossed = activities().select(pl.all().exclude("subject"), device=pl.col("recording") % 2, subject="subject")
    result = prepared(crossed.with_columns(group=pl.col("activity") + "s"))
    assert result.split["by"] == "subject" and any("same device, group may be on both" in note for note in result.notes)
    with pytest.raises(SensillaError, match="has no subject"):
        prepared(activities().with_columns(subject=pl.when(pl.int_range(pl.len()) != 700).then("subject")))


def test_a_group_named_after_reading_separates_its_rows():
    herd = activities().drop("recording").rename({"subject": "cow"}).sort(pl.int_range(pl.len()).over("cow"))
    assert prepared(sensilla.read(herd), group="cow").split["by"] == "cow"


def test_one_hot_copies_of_the_target_are_not_inputs():
    frame = activities()
    assert prepared(frame.hstack(frame["activity"].to_dummies())).spec.channels == ["x", "y", "z"]


@pytest.mark.parametrize("walks", [3, 30])
def test_cases_cut_with_overlap_stay_together(walks):
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(walks, 12_000 // walks)).cumsum(axis=1)
    cases = np.lib.stride_tricks.sliding_window_view(signals, 64, axis=1)[:, ::16]
    result = prepared({"x": cases.reshape(-1, 1, 64), "activity": np.repeat(np.arange(walks) % 3, cases.shape[1])})
    shared = np.isin(result.test.windows.gather(slice(None)), result.training.windows.gather(slice(None)))
    assert shared.mean() < 0.002 and len(result.test) > 100


def test_a_files_own_file_column_is_kept():
    frame = activities().drop("subject").rename({"recording": "file"})
    assert prepared(frame).split["by"] == "recording"
    with pytest.raises(SensillaError, match="--rename file=NEW"):
        prepared(frame, group="file")
