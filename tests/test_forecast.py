from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from makers import write

import sensilla
from sensilla import SensillaError


def hourly(rows=1200, seed=0):
    rng, hour = np.random.default_rng(seed), np.arange(rows)
    order = rng.normal(size=rows)
    load = 100 + 10 * np.sin(hour * np.pi / 12) + 5 * order + rng.normal(0, 0.5, rows)
    return pl.DataFrame(
        {"time": [datetime(2024, 1, 1) + timedelta(hours=int(n)) for n in hour], "load": load, "order": order}
    )


def without(frame, channel, first):
    return frame.with_columns(pl.when(pl.int_range(pl.len()) < first).then(channel))


@pytest.fixture(scope="module")
def forecaster():
    return sensilla.fit(hourly(), horizon=3, window=48, quantiles=[0.25, 0.75])


def test_hourly_rows_go_on_with_their_offset(forecaster, run):
    forecaster.save("m.sensilla")
    write("a.csv", hourly(100).write_csv(datetime_format="%FT%T+05:30"))
    lines = run("predict", "m.sensilla", "a.csv").out.splitlines()
    assert lines[0] == "file,start,end,channel,step,time,prediction,lower,upper,q25,q75"
    assert [datetime.fromisoformat(line.split(",")[5]).isoformat() for line in lines[1:4]] == [
        f"2024-01-05T0{hour}:00:00+05:30" for hour in (4, 5, 6)
    ]


def test_later_samples_change_no_earlier_forecast(forecaster):
    frame = hourly(200, 1)
    spoilt = frame.with_columns(pl.when(pl.int_range(pl.len()) < 150).then(pl.col("load", "order")).otherwise(-5.0))
    one, other = (forecaster.predict(own, hop=1).filter(pl.col("end") < frame["time"][150]) for own in (frame, spoilt))
    assert one["end"].max() == frame["time"][149] and one.equals(other)
    np.testing.assert_allclose(
        forecaster.predict(frame[:150])["prediction"], one["prediction"][-6:], rtol=1e-5, atol=1e-5
    )


def test_the_score_is_that_of_the_forecasts_and_quantiles_cover(forecaster):
    frame = hourly(2000, 1)
    truth = frame.unpivot(index="time", variable_name="channel")
    answers = (
        forecaster.predict(frame, hop=1).join(truth, on=["time", "channel"]).filter(pl.col("end") <= frame["time"][-4])
    )
    sizes = pl.col("channel").replace_strict(
        dict(zip(["load", "order"], forecaster.outputs["deviations"], strict=True))
    )
    mse = answers.select((((pl.col("prediction") - pl.col("value")) / sizes) ** 2).mean()).item()
    assert forecaster.evaluate(frame)["test"]["mse"] == pytest.approx(mse, rel=1e-3)
    assert answers["value"].is_between(answers["lower"], answers["upper"]).mean() == pytest.approx(0.9, abs=0.03)
    assert (answers["value"] < answers["q25"]).mean() == pytest.approx(0.25, abs=0.04)


def test_a_known_future_is_used_and_must_be_given(forecaster):
    model, frame = sensilla.fit(hourly(), target="load", known="order", horizon="3h", window=48), hourly(100, 1)
    assert model.report["details"]["channels"][0]["rmse"] < 1 < 4 < forecaster.report["details"]["channels"][0]["rmse"]
    answers = model.predict(without(frame, "load", 97))
    assert answers["time"].equals(frame["time"][97:]) and (answers["prediction"] - frame["load"][97:]).abs().max() < 3
    with pytest.raises(SensillaError, match="needs order for the 3 steps ahead"):
        model.predict(without(frame, "load", 98))
    assert model.predict(without(frame, "load", 80), hop=1)["end"].max() == frame["time"][79]


def test_missing_readings_are_not_scored_and_a_short_gap_is_bridged(forecaster):
    frame = hourly(400, 1).with_columns(pl.when(pl.int_range(pl.len()) % 2 == 0).then("order"))
    assert forecaster.evaluate(frame)["details"]["channels"][1]["rmse"] > 0.85  # held values would be easy to forecast
    whole, holed = forecaster.predict(hourly(100, 1)), forecaster.predict(hourly(100, 1)[np.r_[:60, 66:100]])
    assert holed["time"].equals(whole["time"]) and (holed["prediction"] - whole["prediction"]).abs().max() < 3


def test_series_of_unlike_size_share_a_model_and_months_follow_the_calendar():
    rng, months = (
        np.random.default_rng(0),
        pl.datetime_range(datetime(2004, 1, 1), datetime(2023, 12, 1), "1mo", eager=True),
    )
    wave = 10 + np.sin(np.arange(240) * np.pi / 6)
    frame = pl.concat(
        pl.DataFrame({"time": months, "site": size, "v": size * rng.normal(wave, 0.05)}) for size in (1, 7, 50)
    )
    answers = sensilla.fit(frame, series="site", horizon=2, network="linear").predict(frame)
    assert answers["time"].to_list() == [datetime(2024, 1, 1), datetime(2024, 2, 1)] * 3
    np.testing.assert_allclose(answers["prediction"] / answers["site"], np.tile(wave[:2], 3), atol=0.15)
    assert (answers["upper"] - answers["lower"])[::2].is_sorted()


def test_chronos_is_not_trained_and_its_graph_stands_alone(tmp_path):
    import torch
    from chronos.chronos_bolt import ChronosBoltModelForForecasting
    from transformers import T5Config

    about = {
        "context_length": 64,
        "prediction_length": 4,
        "input_patch_size": 8,
        "input_patch_stride": 8,
        "quantiles": [0.1, 0.5, 0.9],
    }
    config = T5Config(
        d_model=16, d_ff=16, d_kv=8, num_heads=2, num_layers=1, decoder_start_token_id=0, chronos_config=about
    )
    pretrained = ChronosBoltModelForForecasting(config).eval()
    pretrained.save_pretrained(tmp_path / "bolt")
    model = sensilla.fit(hourly(400), target="load", horizon=6, window=32, network=f"chronos:model={tmp_path / 'bolt'}")
    with torch.no_grad():
        expected = pretrained(torch.tensor(hourly(400)["load"][-32:]).float()[None]).quantile_preds[0, 1]
    np.testing.assert_allclose(model.predict(hourly(400))["prediction"][:4], expected, rtol=1e-3)
    assert model.predictor.file.manifest.members[0].settings == {"model": "bolt"}


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (hourly(60), {"horizon": 24}, "history is too short"),
        (hourly(), {"task": "forecast"}, "say how far ahead"),
        (hourly().with_columns(mode=pl.lit("auto")), {"horizon": 3, "target": "mode"}, "needs numbers"),
        (hourly(), {"horizon": 3, "target": "load", "known": "load"}, "both --known and the --target"),
    ],
)
def test_mistakes(frame, options, message):
    with pytest.raises(SensillaError, match=message):
        sensilla.fit(frame, **options)


def test_too_little_past_to_predict_from(forecaster):
    with pytest.raises(SensillaError, match="ends with 47 unbroken samples, but the model needs 48"):
        forecaster.predict(hourly(47))


def test_data_at_another_rate_or_in_another_zone_is_forecast_on_time():
    def waves(step, rows):
        hours = np.arange(rows) * step
        stamps = pl.Series(np.datetime64("2024-01-01", "us") + (hours * 3600e6).astype("m8[us]"))
        return pl.DataFrame({"time": stamps.dt.replace_time_zone("Asia/Tokyo"), "v": np.sin(hours * np.pi / 12)})

    model = sensilla.fit(waves(1, 1200), horizon=3, window=4, network="arx")
    hourly = model.predict(waves(1, 101))
    for other in (waves(0.25, 401), waves(1, 101).with_columns(pl.col("time").dt.convert_time_zone("UTC"))):
        answers = model.predict(other)
        assert answers["time"].to_list() == hourly["time"].to_list()
        np.testing.assert_allclose(answers["prediction"], hourly["prediction"], atol=1e-4)


def test_working_days_skip_the_weekend():
    days = pl.datetime_range(datetime(2022, 1, 3), datetime(2023, 6, 16), "1d", eager=True)
    frame = pl.DataFrame({"time": days.filter(days.dt.weekday() <= 5)}).with_columns(v=pl.int_range(pl.len()) % 5 + 0.5)
    times = sensilla.fit(frame, horizon=2, network="linear").predict(frame)["time"]
    assert times.to_list() == [datetime(2023, 6, 19), datetime(2023, 6, 20)]
