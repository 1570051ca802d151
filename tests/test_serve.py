"""The live service, through its HTTP API."""

import json
import random
import shutil
import signal
import sqlite3
import threading
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st
from makers import STORED, activities, mixed, pieces, quick_fit, recording, stored, troubled
from servers import Postgres, assert_same, decided, free_port, running, serving, until, webhook
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import sensilla
from sensilla import SensillaError
from sensilla.demo import plant
from sensilla.options import StreamOptions
from sensilla.serve import inbox, store
from sensilla.serve.engine import snapshot
from sensilla.serve.engine.fleet import Fleet, Limits, Tick
from sensilla.serve.engine.lane import Lane
from sensilla.serve.inbox import Message

TOKEN = "a-long-enough-token"


def post(client, device, samples, status=200):
    answer = client.post(
        f"/streams/{device}", content=samples.write_json() if isinstance(samples, pl.DataFrame) else samples
    )
    assert answer.status_code == status, answer.text
    return answer.json()


def play(client, data, device="a", size=100):
    return [own for part in data.iter_slices(size) for own in post(client, device, part)]


def timed(rows=400):
    return mixed(rows).with_columns(time=np.arange(3 * rows) / 100)


def fleet_of(model, **options):
    return Fleet(Lane(*model._packed(), StreamOptions.of(options)), Limits(100, 2.0, None))


def feed(fleet, *messages):
    """Each is a frame, a payload or a `Message`, and has a step of its own."""
    texts = [own.write_json().encode() if isinstance(own, pl.DataFrame) else own for own in messages]
    steps = [fleet.step([own if isinstance(own, Message) else Message("a", own)]) for own in texts]
    return [json.loads(own.body) for step in steps for own in step.decisions]


def finished(fleet):
    return [json.loads(own.body) for own in fleet.finish().decisions]


@pytest.mark.parametrize("task", ["classify", *sorted(own.stem for own in STORED.glob("*.sensilla"))])
def test_every_task_gives_the_rows_of_predict_across_checkpoints(model, task):
    model, rng = model if task == "classify" else stored(task), np.random.default_rng(0)
    data, fleet, live = troubled(rng), fleet_of(model), []
    for part in pieces(len(data), rng, 120):
        live += feed(fleet, data[part])
        fleet = snapshot.from_checkpoint(snapshot.checkpoint(fleet), lambda _, own=fleet: own.live.content)
    live = [own for own in live + finished(fleet) if len(own) > 4]
    if task == "forecast":
        expected = model.predict(data, hop=1).drop("file").group_by("start", "end", maintain_order=True).all()
        live = [own for own in live if own["end"] in expected["end"]]
    assert_same([own | {"id": 1} for own in live], expected if task == "forecast" else model.predict(data))


@settings(max_examples=25)
@given(seed=st.integers(0, 999))
def test_late_and_repeated_messages_give_the_same_decisions(model, seed):
    rng, data = np.random.default_rng(seed), timed(150)
    parts = list(data.iter_slices(int(rng.integers(1, 30))))
    order = np.argsort(
        np.arange(len(parts)) + 2.5 * (rng.random(len(parts)) < 0.2) * (np.arange(len(parts)) > 0), kind="stable"
    )
    repeats = rng.integers(1, 3, len(parts))
    live = feed(fleet := fleet_of(model), *(parts[own] for own in np.repeat(order, repeats)))
    assert_same(live + finished(fleet), model.predict(data))
    assert fleet.counts["repeated"] == repeats.sum() - len(parts)


@pytest.mark.parametrize("has_times", [True, False])
def test_channels_may_come_on_separate_topics_and_at_different_rates(model, has_times):
    data = timed(200).with_columns(z=pl.when(pl.int_range(600) % (25 if has_times else 1) == 0).then("z"))
    messages = [
        Message(
            "a",
            part.select("time", value=name).drop_nulls().drop("time" if not has_times else []).write_json().encode(),
            channel=name,
        )
        for part in data.with_columns(other=1).iter_slices(10)
        for name in ["z", "other", "x", "y"]
    ]
    live = feed(fleet := fleet_of(model), *messages)
    assert len(live) > 15 and not fleet.counts["bad"] and fleet.counts["ignored"] == 60
    assert_same(live + finished(fleet), model.predict(data if has_times else data.drop("time")))


def test_a_device_at_another_rate_is_resampled_and_others_keep_their_own_clocks(model):
    slow, start = recording("walk", 600, rate=50), datetime(2025, 3, 1)
    stamps = [f"{(start + timedelta(milliseconds=10 * row)).isoformat()}+01:00" for row in range(1200)]
    with serving(model) as client:
        assert_same(
            play(client, slow.with_columns(time=np.arange(600) / 50), "slow", 3),
            model.predict(slow, rate=50).head(-1),
            "start",
            "end",
        )
        assert_same(play(client, mixed(), "counted"), model.predict(mixed()))
        assert (
            play(client, mixed().with_columns(Timestamp=pl.Series(stamps)), "zoned")[0]["end"]
            == "2025-02-28T23:00:00.630Z"
        )
        assert (
            play(client, mixed().with_columns(ts=1735689600000 + np.arange(1200) * 10), "epoch")[0]["end"]
            == "2025-01-01T00:00:00.630Z"
        )
        assert play(client, mixed().with_columns(time_ms=np.arange(1200) * 10), "uptime")[0]["end"] == pytest.approx(
            630
        )


def test_a_resent_batch_is_no_new_rate_but_a_changed_rate_is_followed(model):
    fleet, data = fleet_of(model), timed(200)
    live = feed(fleet, data[:50], data[50:100], data[50:100].with_columns(retry=1), *data[100:].iter_slices(50))
    assert_same(live, model.predict(pl.concat([data[:100], data[50:]])))
    slower = recording("walk", 1500, rate=50).with_columns(time=6 + np.arange(1500) / 50)
    last = feed(fleet, *slower.iter_slices(10))[-1]
    assert last["end"] - last["start"] == pytest.approx(0.63, abs=0.02) and not fleet.counts["bad"]


def test_a_repeat_after_a_silence_counts_once_but_a_second_replay_plays(model):
    with serving(model, silence="0.3s") as client:
        play(client, timed(100), size=10)
        until(lambda: client.get("/devices").json()[0]["status"] == "no_data")
        assert not play(client, timed(100)[250:], size=10)
        for _ in range(2):
            sensilla.replay(timed(100), to=f"{client.service.url}/streams/b", speed=0)
        assert_same(decided(client, 16, device="b"), pl.concat([model.predict(timed(100))] * 2))
        both = pl.concat(mixed(30).with_columns(device=pl.lit(own)) for own in "cd")
        assert [own["device"] for own in post(client, "", both)] == ["c", "d"]
    with serving(model, rate=200) as client:
        assert {own["end"] - own["start"] for own in post(client, "c", mixed())} == {126}


def test_a_webhook_keeps_its_backlog_under_a_new_secret_and_one_device_cannot_block_it(model):
    url = f"http://127.0.0.1:{(port := free_port())}/{{device}}?key="
    with serving(model, to=url + "old") as client:
        play(client, mixed(100), "unknown"), play(client, mixed(100), "known")
    with webhook(port) as posts, serving(model, to=url + "new") as client:
        until(lambda: not client.get("/status").json()["links"][0]["backlog"])
        assert client.get("/status").json()["links"][0]["rejected"] == 8
    assert_same([own for own in posts if own["path"] == "/known?key=new"], model.predict(mixed(100)))


def test_other_spellings_of_a_message_give_the_same_decisions():
    data = activities().rename({"x": "acc_x", "y": "acc_y", "z": "heat (degC)"})
    model = quick_fit(data, target="activity", window=64, hop=64)
    rows = (data := data.head(64).select(model.channels)).rows()
    expected = model.predict(data)
    for payload in [
        json.dumps([{"acc": {"X": x, "Y": str(y)}, "heat": z, "note": "hi"} for x, y, z in rows]),
        "\ufeff" + json.dumps(data.to_dict(as_series=False) | {"firmware": "1.2"}),
        json.dumps({"device": "b", "samples": [{"acc_x": x, "acc_y": y, "heat (K)": z + 273.15} for x, y, z in rows]}),
        "\n".join(f"acc,site=a\\ b x={x},y={y},heat={z}" for x, y, z in rows),
        json.dumps(
            [
                own
                for x, y, z in rows
                for own in ({"n": "acc_x", "v": x}, {"n": "acc_y", "v": y}, {"n": "heat", "u": "Cel", "v": z})
            ]
        ),
    ]:
        assert_same(feed(fleet_of(model), payload.encode()), expected)


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (b"{oops", "not valid JSON"),
        (b"\xff\x00", "not valid JSON"),
        (b"[" * 5000, "not valid JSON"),
        (b"[1, 2, 3]", "must be an object of readings"),
        (b'{"a": 1}', "needs x, y, z, but the message has a"),
        (b'{"x": "high", "y": 1, "z": 1, "time": 9}', "x holds 'high'"),
        (b'{"x": 1, "y": 1, "z": 1}', "no times, unlike"),
        (b'{"x": 1, "y": 1, "z": 1, "time": "noon"}', "'noon' is not a number, or like"),
        (b'{"x": 1, "y": 1, "z": 1, "time": 1e300}', "is not a time"),
        (b'[{"x": 1, "y": 1, "z": 1, "time": 2}, {"x": 1, "y": 1, "z": 1, "time": NaN}]', "is not a time"),
    ],
    ids=range(10),
)
def test_a_bad_message_is_counted_and_shown_and_harms_nothing(model, payload, message):
    fleet, data = fleet_of(model), timed(100)
    live = feed(fleet, data[:100], payload, data[100:])
    assert_same(live, model.predict(data))
    assert fleet.counts["bad"] == fleet.devices["a"].bad == 1 and message in fleet.problems[0]["problem"]


@pytest.mark.parametrize("task", ["anomaly", "impute", "forecast"])
def test_nonsense_from_some_devices_never_reaches_another(task):
    model, draw, data = stored(task), random.Random(0), timed(100)
    values = [
        None,
        True,
        "",
        "é",
        "1",
        [],
        [1],
        {},
        {"x": 1},
        0,
        -1,
        1e38,
        1e308,
        10**400,
        1.7e9,
        9e10,
        -9e10,
        float("inf"),
        "0001-01-01",
        "9999-12-31T00:00Z",
    ]
    keys, live, fleet = ["x", "y", "z", "time", "gap", "ahead", "device", "n", "v", "t", "x (km)"], [], fleet_of(model)

    def nonsense():
        clock = (
            {"time": draw.choice([draw.random(), draw.randrange(99), 1.7e9 + draw.random()])}
            if draw.random() < 0.7
            else {}
        )
        return (
            {"x": 1, "y": 2, "z": 3}
            | clock
            | {own: draw.choice(values) for own in draw.sample(keys, draw.randrange(3))}
        )

    for number, part in enumerate(data.iter_slices(3)):
        others = [
            Message(
                str(draw.randrange(9)),
                json.dumps([nonsense() for _ in range(draw.randrange(4))]).encode(),
                channel=draw.choice(["", "", "x"]),
            )
            for _ in range(12)
        ]
        step = fleet.step(
            [*others, Message("a", part.write_json().encode())], Tick(time.time() + 3 * (number % 2), 0, True)
        )
        live += [json.loads(own.body) for own in step.decisions]
    snapshot.from_checkpoint(snapshot.checkpoint(fleet), lambda _: fleet.live.content)
    clean = feed(other := fleet_of(model), *data.iter_slices(3)) + finished(other)
    assert_same(
        [own for own in live + finished(fleet) if own["device"] == "a"],
        pl.DataFrame([own for own in clean if len(own) > 5]),
    )


def test_a_channel_that_never_comes_is_named_and_gives_no_decision(model):
    with serving(model, lateness="0.1s") as client:
        (first,) = play(client, mixed(100).drop("z"))
        time.sleep(0.5)
        assert (first["status"], first["detail"]) == ("warming_up", "no reading of z has come yet")
        assert client.get("/decisions").json() == [first] and "of z" in client.get("/devices").json()[0]["problem"]
        assert "needs the channel z" in client.post("/predict", content=mixed().drop("z").write_csv()).json()["error"]
        for content in (mixed().write_csv(separator=";"), mixed().select("z", "y", "x").write_json()):
            assert_same(client.post("/predict?hop=8", content=content).json(), model.predict(mixed(), hop=8))


def test_statuses_and_a_silence_that_is_a_gap_only_without_times(model):
    with serving(model, silence="0.5s") as client:
        for name, data in [("counted", mixed()), ("timed", timed())]:
            post(client, name, data[:40]), post(client, name, data[40:100])
        until(lambda: {own["status"] for own in client.get("/devices").json()} == {"no_data"})
        assert [own["status"] for own in client.get("/decisions?device=timed").json()] == [
            "warming_up",
            "ok",
            "ok",
            "no_data",
        ]
        assert post(client, "counted", mixed()[100:200])[0]["start"] == 101
        assert post(client, "timed", timed()[100:200])[0]["start"] == 0.64
        assert all(own["kind"] == "silence" and own["ended"] for own in client.get("/alarms").json()[-2:])


def test_machines_idling_alarms_and_a_webhook_that_was_down():
    data, port = plant.pumps(np.random.default_rng(5)), free_port()
    model = sensilla.fit(data, task="anomaly", per="pump", active="speed > 100", target="fault", window=32)
    south, hook = data.filter(pump="south").drop("pump").tail(1500), f"http://127.0.0.1:{port}/hook/s3cret?code=1"
    expected = model.predict(south, machine="south")
    with serving(model, alarms=hook) as client:
        assert_same(live := play(client, south, "south", 250), expected, "start", "end")
        assert {own["status"] for own in live} == {"ok", "idle"} and "from: north, south" in post(
            client, "east", south[:1], 400
        )["error"]
        until(lambda: client.get("/status").json()["links"][0]["problem"])
        assert "s3cret" not in client.get("/status").text and client.get("/health").json() == {"status": "degraded"}
    with webhook(port) as posts, serving(model, alarms=hook) as client:
        until(lambda: not client.get("/status").json()["links"][0]["backlog"])
        raised = [own for own in posts if own["kind"] == "model"]
        assert len(raised) == (expected["alarm"].cast(int).diff().fill_null(0) > 0).sum() > 0
        assert raised[0]["decision"]["alarm"] and raised[0]["path"] == "/hook/s3cret?code=1"
        assert client.post(f"/alarms/{raised[0]['id']}/acknowledge", json={"operator": "day shift"}).json()[
            "acknowledged"
        ]


def test_a_table_with_words_and_a_forecast_with_known_inputs():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"load": rng.random(300), "mode": rng.choice(["fast", "slow"], 300)})
    model = sensilla.fit(
        table.with_columns(kind=(pl.col("mode") == "fast") ^ (pl.col("load") > 2)),
        target="kind",
        layout="table",
        network="linear",
    )
    assert_same(feed(fleet_of(model), *table.head(20).iter_slices(7)), model.predict(table.head(20)))

    power = plant.power(rng).fill_null(strategy="forward")
    model = sensilla.fit(power, target="load", known="temperature", horizon=24, network="arx")
    rows = json.loads(power.head(1500).write_json())
    rows[-1]["ahead"] = power[1500:1524].select("temperature").to_dicts()
    expected = model.predict(pl.concat([power.head(1500), power[1500:1524].with_columns(load=None)]))
    assert feed(fleet_of(model), json.dumps(rows).encode())[-1]["prediction"] == pytest.approx(
        expected["prediction"].to_list(), rel=1e-4
    )


def test_drift_and_a_stuck_sensor_are_named_and_end(model):
    usual = pl.concat(mixed(700, seed) for seed in range(2))
    faults = {
        "usual": {},
        "offset": {"z": pl.col("z") + 8},
        "stuck": {"x": 0.3},
        "noisy": {"y": pl.col("y") * 5},
        "dead": {"x": None},
    }
    with serving(model) as client:
        for name, change in faults.items():
            play(client, usual.head(4200 if name == "usual" else 800).with_columns(**change), name, 200)
        assert {own["device"]: own["alarms"] for own in client.get("/devices").json()} == {
            "usual": {},
            "offset": {"z is higher than in training": "drift"},
            "stuck": {"x is stuck": "sensor"},
            "noisy": {"y swings more than in training": "drift"},
            "dead": {"x has no readings": "sensor"},
        }
    with serving(model) as client:
        play(client, usual, "stuck", 200)
        assert [own["device"] for own in client.get("/alarms").json() if own["ended"]] == ["stuck"]


def test_a_model_is_shadowed_promoted_and_rolled_back_without_losing_a_sample(model, folder):
    data, new = mixed(500), quick_fit(activities(), target="activity", window=64, hop=32, rate=100)
    short = quick_fit(activities(), target="activity", window=16, hop=16, rate=100)
    with serving(model) as client:
        live = play(client, data[:300])
        assert client.post("/model?shadow=true", content=new._packed()[0]).json()["shadow"]["compared"] == 0
        live += play(client, data[300:600])
        assert client.get("/model").json()["shadow"]["agreement"] > 0.7
        assert_same(client.get("/decisions?shadow=true").json(), new.predict(data[:600]).filter(pl.col("end") > 300))
        client.post("/model/promote")
        live += play(client, data[600:900])
    with serving(model) as client:
        live += play(client, data[900:1000])
        client.post("/model/rollback")
        live += play(client, data[1000:1300])
        is_new = pl.col("end").is_between(601, 1000)
        assert_same(
            live, pl.concat([model.predict(data[:1300]).filter(~is_new), new.predict(data).filter(is_new)]).sort("end")
        )
        assert "damaged" in client.post("/model", content=b"junk").json()["error"]
        assert (
            "in shadow first" in client.post("/model", content=(STORED / "rul.sensilla").read_bytes()).json()["error"]
        )
        client.post("/model", content=short._packed()[0])
        play(client, data[1300:])
        after = client.get(f"/decisions?after={live[-1]['id']}").json()
        assert [own["start"] for own in after] == list(range(live[-1]["start"] + 32, 1486, 16))


def test_devices_messages_and_the_queue_are_bounded(model, monkeypatch):
    with serving(model, max_devices=2, silence="0.3s") as client:
        post(client, "a", mixed(5)), post(client, "b", mixed(5))
        assert "already 2 devices" in post(client, "c", mixed(5), 400)["error"]
        assert "1 to 128 printable" in post(client, "c" * 129, mixed(5), 400)["error"]
        assert "limit of 1 MiB" in post(client, "a", b" " * (2**20 + 1), 413)["error"]
        until(lambda: client.get("/devices").json()[0]["status"] == "no_data")
        post(client, "c", mixed(5))
        assert [own["device"] for own in client.get("/devices").json()] == ["b", "c"]
        monkeypatch.setattr(inbox, "QUEUED", 0)
        post(client, "c", mixed(5), 429)
        assert {"sensilla_overloaded_total 1.0", "sensilla_bad_total 2.0"} <= set(
            client.get("/metrics").text.splitlines()
        )


def test_retention_keeps_what_is_undelivered_and_what_was_corrected(model):
    url = f"http://127.0.0.1:{free_port()}/"
    with serving(model, to=url, keep="1ms") as client:
        live = play(client, mixed(100))
        client.post("/corrections", json={"decision": live[2]["id"], "label": "run"})
        client.service.tidy()
        assert client.get("/decisions").json() == live
    with serving(model, max_decisions=3) as client:
        client.service.tidy(), client.service.tidy()
        assert client.get("/decisions").json() == live[-3:]
        (kept,) = client.get("/corrections").json()
        assert kept["decision"] == live[2] and kept["samples"]["channels"]["x"] == mixed(100)["x"][64:128].to_list()


def test_a_store_has_one_owner_and_a_version(model):
    with serving(model), pytest.raises(SensillaError, match="another service"):
        model.serve(store="store.db", port=0)
    with sqlite3.connect("store.db") as link:
        link.execute("update about set value = '99' where name = 'version'")
    Path("notes.csv").write_text("a,b\n" * 99)
    for name, message in [("store.db", "newer Sensilla"), ("notes.csv", "not a database")]:
        with pytest.raises(SensillaError, match=message):
            model.serve(store=name, port=0)
    assert Path("notes.csv").read_text() == "a,b\n" * 99


@pytest.mark.parametrize("version", range(1, store.VERSION + 1))
def test_a_released_store_opens_whole_and_goes_on(version):
    """Each was left by a crash, with a checkpoint, a journal, a correction and an acknowledged alarm."""
    shutil.copy(Path(__file__).with_name("stores") / f"version-{version}.sqlite", "store.db")
    model, data = sensilla.load(STORED / "compressed.sensilla"), pl.read_csv(STORED.with_name("input.csv"))
    with serving(model) as client:
        play(client, data[200:])
        assert_same(client.get("/decisions?device=a").json(), model.predict(data))
        assert [own["label"] for own in client.get("/corrections").json()] == ["run"]
        assert [own["operator"] for own in client.get("/alarms").json()] == ["day shift"]


def test_postgresql_and_waiting_while_it_is_down(model):
    data, name = mixed(200), "x'); drop table decisions; --"
    with Postgres() as database:
        with serving(model, store=database.url) as client:
            live = play(client, data[:200], name)
            with pytest.raises(SensillaError, match="another service"):
                model.serve(store=database.url, port=0)
            database.stop()
            (sender := threading.Thread(target=lambda: live.extend(post(client, name, data[200:400])))).start()
            until(lambda: client.get("/health").status_code == 503)
            assert "hunter2" not in client.get("/status").text + client.get("/alarms").text
            database.start(), sender.join()
        with serving(model, store=database.url) as client:
            live += play(client, data[400:], name)
            client.service.tidy()
            assert client.post("/corrections", json={"decision": live[-1]["id"], "label": "walk"}).json()["samples"]
            assert client.get("/decisions", params={"device": name}).json() == live
    assert_same(live, model.predict(data))


def test_it_is_closed_to_other_sites_and_needs_a_token_beyond_loopback(model, monkeypatch):
    with serving(model) as client:
        assert client.service.url.startswith("http://127.0.0.1:")
        for headers in ({"Origin": "http://other.example"}, {"Origin": "null"}, {"Host": "other.example"}):
            assert client.post("/model/rollback", headers=headers).status_code == 403
        with pytest.raises(InvalidStatus):
            connect(client.service.url.replace("http", "ws") + "/streams/a", origin="http://other.example", proxy=None)
    with pytest.raises(SensillaError, match="needs a token"):
        model.serve(host="0.0.0.0")
    monkeypatch.setenv("SENSILLA_TOKEN", TOKEN)
    with serving(model) as client:
        for path, methods in client.get("/openapi.json").json()["paths"].items():
            for method in methods:
                answer = client.request(method, path, headers={"Authorization": "Bearer wrong"})
                assert answer.status_code == (200 if path == "/health" else 401)
        for scheme in ("http", "ws"):
            url = client.service.url.replace("http", scheme) + "/streams/a"
            assert sensilla.replay(mixed(50), to=f"{url}?bearer={TOKEN}", speed=0)["samples"] == 150
            with pytest.raises(SensillaError, match=r"40[13]"):
                sensilla.replay(mixed(50), to=url, speed=0)


def test_https_with_client_certificates(model):
    (authority := trustme.CA()).cert_pem.write_to_path("ca")
    for name, signer in [("server", authority), ("client", authority), ("stranger", trustme.CA())]:
        signer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(name)
    with serving(model, tls_cert="server", tls_ca="ca") as client:
        url = f"{client.service.url}/streams/a?"
        assert sensilla.replay(mixed(50), to=url + "ca=ca&cert=client", speed=0)["messages"] == 2
        for ending in ("ca=ca", "ca=ca&cert=stranger", "cert=client"):
            with pytest.raises(SensillaError, match="cannot play"):
                sensilla.replay(mixed(50), to=url + ending, speed=0)


def test_the_command_takes_a_config_and_reloads_its_model_on_sighup(folder):
    shutil.copy(folder / "model.sensilla", "m.sensilla")
    Path("serve.toml").write_text("hop = 8\nfrom = []\nmax-devices = 3")
    with running("serve", "m.sensilla", "--config", "serve.toml", "--port", free_port()) as client:
        first = client.get("/model").json()
        shutil.copy(STORED.with_suffix(".sensilla"), "m.sensilla")
        client.process.send_signal(signal.SIGHUP)
        until(lambda: client.get("/model").json()["previous"] == first["model"])
    assert first["hop"] == 8 and Path("m.db").stat().st_mode & 0o077 == 0
