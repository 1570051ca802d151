import numpy as np
import polars as pl
import pytest
from makers import write

import sensilla
from sensilla import SensillaError
from sensilla.demo import plant
from sensilla.options import FitOptions
from sensilla.tasks.rul import RemainingLife

HISTORIES = pl.DataFrame(
    {"unit_id": np.repeat([7, 9], 4), "cycle": [10, 20, 30, 40] * 2, "v": 0.5, "left": [5] * 4 + [None] * 4}
)


@pytest.mark.parametrize(
    ("reading", "options", "lives"),
    [
        ({}, {}, [30, 20, 10, 0] * 2),
        ({}, {"cap": 15}, [15, 15, 10, 0] * 2),
        ({"where": "cycle < 40"}, {}, [30, 20, 10] * 2),
        ({}, {"cap": 20, "remaining": "left"}, [20, 20, 15, 5, 20, 20, None, None]),
        ({}, {"remaining": "lines.txt"}, [None] * 4 + [33, 23, 13, 3]),
        ({}, {"remaining": "named.csv"}, [31, 21, 11, 1, 32, 22, 12, 2]),
    ],
)
def test_remaining_life(reading, options, lives):
    write("lines.txt", "\n3\n"), write("named.csv", "unit_id,rul\n9,2\n7,1\n")
    data = sensilla.read(HISTORIES, series="unit_id", time="cycle", **reading)
    assert RemainingLife.read_target(data, FitOptions(**options)).values.to_list() == lives


def test_lives_are_predicted_from_the_past_alone_and_scored_at_the_last_row():
    model = sensilla.fit(plant.engines(np.random.default_rng(0)), series="engine", time="cycle", cap=60)
    fleet = plant.engines(np.random.default_rng(1)).filter(pl.col("engine") <= 10)
    early = fleet.filter(pl.col("cycle") <= pl.col("cycle").max().over("engine") - 20)
    answers, whole = model.predict(early), model.predict(fleet)
    assert answers.equals(whole.join(answers, on=["engine", "end"], how="semi", maintain_order="left"))
    last = answers.group_by("engine").last()["prediction"]
    scores = model.evaluate(early, remaining=write("left.txt", "20\n" * 10))["test"]
    assert scores["rmse_last"] == pytest.approx(((last - 20) ** 2).mean() ** 0.5, rel=1e-4) and scores["rmse_last"] < 5
    assert whole["lower"].min() >= 0 and whole["upper"].max() <= 60
    with pytest.raises(SensillaError, match="2 values, but the data has 10 series"):
        model.evaluate(early, remaining=write("left.txt", "20\n20\n"))


def test_one_history_is_too_few():
    with pytest.raises(SensillaError, match=r"history is too short.*--series"):
        sensilla.fit(pl.DataFrame({"v": np.sin(np.arange(300))}), task="rul")


def test_a_soft_sensor_learns_from_every_laboratory_value_and_answers_for_every_row():
    kiln = plant.kiln(np.random.default_rng(0))
    model = sensilla.fit(kiln, target="quality", test="row > 4800")
    assert (model.report["task"], model.report["test"]["n"]) == ("regress", 120) and model.report["test"]["rmse"] < 0.4
    assert model.predict(kiln.drop("quality"))["end"].equals(kiln["time"])
    twice = pl.concat([kiln, kiln.with_columns(pl.col("time").dt.offset_by("30s"), quality=None)]).sort("time")
    assert model.predict(twice).equals(model.predict(kiln))


def test_a_drifting_target_with_unrelated_inputs_is_not_found():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(3000, 3)).cumsum(axis=0), ["a", "b", "y"])
    assert sensilla.fit(frame, target="y", network="linear").report["test"]["r2"] < 0.3


def test_words_in_a_table_are_inputs_and_intervals_follow_the_prediction():
    rng = np.random.default_rng(0)
    grade, size = rng.choice(["Steel", "brass"], 4000), rng.uniform(1, 3, 4000)
    cost = size * np.where(grade == "Steel", 10, 1) * rng.normal(1, 0.1, 4000)
    model = sensilla.fit(pl.DataFrame({"grade": grade, "size": size, "cost": cost}), target="cost")
    answers = model.predict(pl.DataFrame({"size": 2.0, "grade": ["steel", "brass", "wood"]}))
    np.testing.assert_allclose(answers["prediction"][:2], [20, 2], atol=0.7)
    widths = answers["upper"] - answers["lower"]
    assert widths[0] > 3 * widths[1] and np.isfinite(answers["prediction"][2])
    assert model.report["test"]["coverage"] == pytest.approx(0.9, abs=0.04)


def test_a_life_shorter_than_the_window_is_known_to_have_been_trained_on():
    data, options = RemainingLife.exercise(np.random.default_rng(0))
    model = sensilla.fit(data, task="rul", network="linear", **options)
    assert data["engine"].value_counts()["count"].min() < model.report["window"]
    assert model.evaluate(data)["split"]["test"] == model.report["split"]["test"]
