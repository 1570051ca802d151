"""A file replayed over each connector gives the decisions of `predict`."""

import json
import os
import pty
import subprocess
import sys
import threading
import time
import tty
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import pytest
import trustme
from makers import mixed, program, troubled
from paho.mqtt import client as paho
from servers import Mosquitto, RabbitMq, assert_same, decided, event_loop, free_port, isolated, listens, serving, until

import sensilla
from sensilla import SensillaError
from sensilla.serve import connectors
from sensilla.serve.payloads import sparkplug

PLACES = ("start", "end")
SENSILLA = [sys.executable, "-m", "sensilla"]


@pytest.fixture(scope="module")
def broker():
    with Mosquitto() as own:
        yield own


@pytest.fixture(scope="module")
def stamped():
    """With lost samples, gaps and missing readings."""
    data, start = troubled(np.random.default_rng(0)), datetime(2025, 3, 1, tzinfo=UTC)
    return data.fill_nan(None).with_columns(time=pl.Series([start + timedelta(seconds=own) for own in data["time"]]))


@contextmanager
def subscribed(broker, topic):
    heard, ready = [], threading.Event()
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, f"test{time.time_ns()}", clean_session=False)
    client.on_connect = lambda *_: client.subscribe(topic, 1)
    client.on_subscribe, client.on_message = lambda *_: ready.set(), lambda *seen: heard.append(seen[2])
    client.connect("127.0.0.1", broker.port), client.loop_start()
    assert ready.wait(20)
    yield client, heard
    client.disconnect(), client.loop_stop()


def assert_replays(model, data, source, target=None, device="d1", places=False, **options):
    expected = model.predict(data)
    with serving(model, sources=[source] if source else [], lateness="0.5s") as client:
        url = (target or source).replace("{device}", "d1").replace("HERE", client.service.url.partition("//")[2])
        sensilla.replay(data, to=url, **{"speed": 0, "batch": 7, "rate": None if "time" in data else 100} | options)
        assert_same(decided(client, expected.height, device=device), expected, *([] if places else PLACES))
        assert not client.get("/status").json()["problems"]


@pytest.mark.parametrize(
    "ending", ["imu", "imu?version=5", "imu?format=influx", "{channel}", "{channel}?format=influx-ms"]
)
def test_mqtt(model, broker, stamped, ending, request):
    stamped = stamped.filter(pl.col("x").is_not_null()) if ending != "imu" else stamped
    assert_replays(model, stamped, f"{broker.url}/{request.node.name[10:-1].encode().hex()}/{{device}}/{ending}")


def test_senml_and_sparkplug(model, broker, stamped):
    assert_replays(
        model,
        stamped.filter(pl.col("x").is_not_null()),
        f"{broker.url}/senml",
        f"{broker.url}/senml?format=senml&device=d1",
    )
    os.remove("store.db")
    assert_replays(model, stamped, f"{broker.url}/spBv1.0/gym", f"{broker.url}/spBv1.0/gym/edge?device=d1", "edge/d1")


def test_sparkplug_aliases_signs_and_rebirth():
    host, topic = sparkplug.Host(), "spBv1.0/g/{}/n"
    # By the specification's field numbers: alias 7, int_value 0xFFFE, seq 1.
    data = bytes.fromhex("08e807" + "1206" + "1007" + "50feff03" + "1801")
    asked = host.hear(topic.format("NDATA"), data)
    assert asked.lost == 1 and asked.command[0] == topic.format("NCMD") and b"Node Control/Rebirth" in asked.command[1]
    birth = sparkplug.Payload(seq=0, metrics=[{"name": "x", "alias": 7, "datatype": 2, "is_null": True}])
    host.hear(topic.format("NBIRTH"), birth.SerializeToString())
    assert host.hear(topic.format("NDATA"), data) == sparkplug.Heard("n", [{"time": 1.0, "x": -2}])
    assert host.hear(topic.format("NDATA"), data[:-1] + b"\x05").lost == 3


def test_each_sparkplug_connection_has_the_next_session_number(broker):
    words = [program("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(broker.port), "-c", "-i", "deaths", "-q", "1"]
    words += ["-t", "spBv1.0/numbered/NDEATH/edge"]
    subprocess.run([*words, "-E"], check=True)
    node = connectors.of(f"{broker.url}/spBv1.0/numbered/edge", "to")
    for _ in range(2):
        with node.sending():
            pass
    deaths = subprocess.run([*words, "-C", "2", "-W", "9", "-F", "%x"], capture_output=True, text=True).stdout.split()
    assert [sparkplug.Payload.FromString(bytes.fromhex(own)).metrics[0].long_value for own in deaths] == [0, 1]


@pytest.mark.parametrize("version", ["3.1.1", "5"])
def test_large_and_oversized_messages_from_another_client(model, broker, version):
    data, topic = mixed(4000), f"large{version}/é"
    with serving(model, sources=f"{broker.url}/large{version}/{{device}}?version={version}") as client:
        words = [program("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(broker.port), "-t", topic, "-s", "-V", "5"]
        for payload, quality in [
            (" " * 5_000_000, "1"),
            (data[:11_990].write_json(), "1"),
            (data[11_990:].write_json(), "0"),
        ]:
            properties = ["-D", "publish", "content-type", "x" * 200]
            subprocess.run([*words, *properties, "-q", quality], input=payload.encode(), check=True)
        assert_same(decided(client, model.predict(data).height, device="é"), model.predict(data))
        assert "limit of 1 MiB" in client.get("/status").json()["problems"][0]["problem"]


def test_decisions_are_published_and_a_name_stays_one_level(model, broker):
    name, data = "$a/b+#%", mixed(100)
    with (
        subscribed(broker, "out/+/class") as (_, heard),
        serving(model, to=f"{broker.url}/out/{{device}}/class") as client,
    ):
        sensilla.replay(data, to=f"{client.service.url}/streams/{{device}}?device=%24a/b%2B%23%25", speed=0)
        until(lambda: len(heard) > model.predict(data).height - 1 and heard[-1].payload.count(b'"end":288'))
    assert {own.topic for own in heard} == {"out/%24a%2Fb%2B%23%25/class"} and heard[0].qos == 1
    assert_same(decisions := [json.loads(own.payload) for own in heard], model.predict(data))
    assert {own["device"] for own in decisions} == {name}


def test_a_thousand_messages_at_full_speed_are_each_used_once_and_a_retained_one_is_not(model, broker):
    data = mixed(334).head(1000)
    with subscribed(broker, "none") as (peer, _):
        peer.publish("fast/d1", '{"x": 9, "y": 9, "z": 9}', 1, retain=True).wait_for_publish()
    assert_replays(model, data, f"{broker.url}/fast/{{device}}", batch=1, places=True)


@pytest.mark.parametrize(("has_times", "version"), [(True, "3.1.1"), (False, "5"), (False, "3.1.1")])
def test_no_decision_is_lost_when_the_broker_restarts_and_the_service_is_killed(model, folder, has_times, version):
    data = mixed(4000).with_columns(time=np.arange(12_000) / 100) if has_times else mixed(4000)
    rows, expected, port = data.to_dicts(), model.predict(data), free_port()
    with Mosquitto() as broker, subscribed(broker, "out/#") as (peer, heard):
        urls = [f"{broker.url}/{own}/{{device}}?version={version}" for own in ("in", "out")]
        command = [*SENSILLA, "serve", folder / "model.sensilla", "--from", urls[0], "--to", urls[1]]

        def started():
            process = subprocess.Popen([*command, "--port", str(port), "--store", "s.db", "--silence", "1h"])
            until(
                lambda: (
                    listens(port)
                    and httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).json()["status"] == "ok"
                )
            )
            return process

        def publish(low, high):
            sent = [
                peer.publish(f"in/{name}", json.dumps(rows[at : at + 5]), 1)
                for at in range(low, high, 5)
                for name in "ab"
            ]
            until(sent[-1].is_published)

        def kill_in_mid_flow(low, high):
            (sender := threading.Thread(target=publish, args=(low, high))).start()
            before = len(heard)
            until(lambda: len(heard) > before + 20)
            service.kill(), service.wait(), sender.join()

        service = started()
        try:
            kill_in_mid_flow(0, 4000)
            service = started()
            publish(4000, 7000)
            broker.stop(), broker.start()
            until(peer.is_connected), time.sleep(1.5), until(peer.is_connected)
            kill_in_mid_flow(7000, 12_000)
            broker.stop(), broker.start()
            service = started()
            until(lambda: len({own.payload for own in heard if b'"ok"' in own.payload}) >= 2 * expected.height)
            service.terminate()
            assert service.wait() == 0
        finally:
            service.kill()
    distinct = [json.loads(own) for own in dict.fromkeys(own.payload for own in heard)]
    assert len({own["id"] for own in distinct}) == len(distinct)
    for name in "ab":
        assert_same([own for own in distinct if own["device"] == name], expected)


def test_mqtt_verifies_the_broker_shows_its_certificate_and_hides_its_password(model, caplog, monkeypatch):
    authority, broker = trustme.CA(), Mosquitto()
    for name, own in [("ca", authority.cert_pem), ("other", trustme.CA().cert_pem)] + [
        (own, authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem) for own in ("server", "client")
    ]:
        own.write_to_path(broker.folder / name)
    (broker.folder / "users").write_text("pump:s3cret/@\n")
    subprocess.run([program("mosquitto_passwd"), "-U", broker.folder / "users"], check=True)
    broker.more = "cafile ca\ncertfile server\nkeyfile server\nrequire_certificate true\npassword_file users"
    monkeypatch.setenv("WORD", "s3cret/@")
    url = f"mqtts://pump:${{WORD}}@127.0.0.1:{broker.port}/t/{{device}}?cert={broker.folder}/client&ca={broker.folder}/"
    with broker:
        assert_replays(model, mixed(100), url + "ca")
        with pytest.raises(SensillaError, match="certificate verify failed"):
            sensilla.replay(mixed(100), to=url + "other", speed=0)
        with serving(model, to=url.replace("${WORD}", "s3cret") + "ca") as client:
            until(lambda: "Not authorized" in client.get("/status").text)
            shown = caplog.text + client.get("/status").text + client.get("/metrics").text
    assert "s3cret" not in shown and b"s3cret" not in Path("store.db").read_bytes()


@pytest.mark.parametrize("scheme", ["http", "ws"])
def test_http_and_websocket(model, stamped, scheme):
    assert_replays(model, stamped, None, f"{scheme}://HERE/streams/{{device}}", batch=50)


def test_a_websocket_server_as_the_source(model):
    from websockets.sync.server import serve

    data = mixed(100)
    with serve(lambda link: [link.send(data.write_json()), *link], "127.0.0.1", port := free_port()) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with serving(model, sources=f"ws://127.0.0.1:{port}/feed") as client:
            assert_same(decided(client, 8, device="default"), model.predict(data))


def test_amqp(model, stamped):
    import pika

    with RabbitMq() as rabbit:
        url = f"amqp://127.0.0.1:{rabbit.port}/amq.topic/gym.{{device}}."
        assert_replays(model, stamped, url + "imu")
        sensilla.replay(mixed(100), to=url + "imu?device=while.away", speed=0)
        with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", rabbit.port)) as link:
            (channel := link.channel()).queue_declare("out"), channel.queue_bind("out", "amq.topic", "gym.*.class")
            with serving(model, sources=url + "imu", to=url + "class") as client:
                assert_same(decided(client, 8, device="while.away"), model.predict(mixed(100)))
            assert until(lambda: channel.basic_get("out")[0]).routing_key == "gym.while%2Eaway.class"


def test_coap(model, stamped):
    url = f"coap://127.0.0.1:{free_port()}/gym/{{device}}?token=open-sesame"
    assert_replays(model, stamped, url, batch=40)
    with serving(model, sources=url), pytest.raises(SensillaError, match="Unauthorized"):
        sensilla.replay(stamped, to=url + "x", speed=0)


def test_opc_ua_signed_and_encrypted(model):
    from asyncua import Server, ua
    from asyncua.crypto.cert_gen import setup_self_signed_certificate
    from cryptography.x509.oid import ExtendedKeyUsageOID as Use

    async def start():
        for own in ("server", "client", "other"):
            uses = [Use.SERVER_AUTH, Use.CLIENT_AUTH]
            await setup_self_signed_certificate(
                Path(f"{own}.pem"), Path(f"{own}.der"), f"urn:{own}", "localhost", uses, {}
            )
        await server.init()
        await server.set_application_uri("urn:server")
        server.set_endpoint(f"opc.tcp://127.0.0.1:{port}/")
        server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])
        await server.load_certificate("server.der"), await server.load_private_key("server.pem")
        pump = await (await server.nodes.objects.add_folder(2, "Plant")).add_object(2, "d1")
        for name, first in [("x", 0.0), ("y", 0.0), ("z", 0.0), ("prediction", "")]:
            await (node := await pump.add_variable(2, name, first)).set_writable()
        await server.start()
        return node

    data, port, keys = mixed(100).with_columns(z=1000.0), free_port(), "?cert=client.der&key=client.pem&server_cert="
    url, server = f"opc.tcp://127.0.0.1:{port}/Plant/{{device}}{keys}", Server()
    with event_loop() as wait:
        answer = wait(start())
        with serving(model, sources=url + "server.der", to=url + "server.der") as client:
            until(lambda: client.get("/devices").json())  # the values that it had before
            sensilla.replay(data, to=url + "server.der&device=d1", rate=100, speed=0)
            assert_same(decided(client, 8), model.predict(data), *PLACES)
            until(lambda: wait(answer.read_value()) == model.predict(data)["prediction"][-1])
        with serving(model, sources=url + "server.der&poll=100", store="polled.db") as client:
            assert decided(client, 1)[0]["device"] == "d1"
        with pytest.raises(SensillaError, match="cannot play"):
            sensilla.replay(data, to=url + "other.der", rate=100, speed=0)
        wait(server.stop())


def test_modbus(model):
    from pymodbus.client import ModbusTcpClient
    from pymodbus.server import ModbusTcpServer
    from pymodbus.simulator import DataType, SimData, SimDevice

    async def start():
        server = ModbusTcpServer(SimDevice(3, SimData(0, 40, datatype=DataType.REGISTERS)), address=("127.0.0.1", port))
        await server.serve_forever(background=True)
        return server

    port, data = free_port(), mixed(100).with_columns(pl.col("z").round(1))
    plc = f"modbus://127.0.0.1:{port}/3?device=d1&"
    url = plc + "x=holding:0:float32&y=holding:2:float32&z=holding:4:int16:0.1&counter=holding:5&taken=holding:10"
    with event_loop() as wait, ModbusTcpClient("127.0.0.1", port=port) as peer:
        server = wait(start())
        with serving(model, sources=url, to=plc + "prediction=holding:20&confidence=holding:21:uint16:0.01") as client:
            sensilla.replay(data, to=url, speed=0)
            assert_same(decided(client, 8), expected := model.predict(data), *PLACES)
        registers = peer.read_holding_registers(0, count=22, device_id=3).registers
        assert np.array(registers[:2], ">u2").view(">f4")[0] == pytest.approx(data["x"][-1]) and registers[10] == 300
        assert registers[20:] == [
            model.outputs["classes"].index(expected["prediction"][-1]),
            round(100 * expected["confidence"][-1]),
        ]
        with serving(model, sources=url.partition("&counter")[0], store="polled.db") as client:
            assert decided(client, 1)
        wait(server.shutdown())


def test_dds_in_a_network_of_its_own(folder):
    script = f"""
import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})
from dataclasses import dataclass
from cyclonedds import core, idl, pub, topic
from test_connectors import *
from sensilla.serve.connectors import dds, of
model, data = sensilla.load({str(folder / "model.sensilla")!r}), mixed(100)
assert_replays(model, data, "dds://7/sensors", "dds://7/sensors?device=d1", places=True)

Imu = idl.make_idl_struct("Imu", "robot.Imu", dict(device=str, x=float, y=float, z=float))
with serving(model, sources="dds://7/imu") as client:
    participant = of("dds://7/imu", "to")._participant()
    writer = pub.DataWriter(participant, topic.Topic(participant, "imu", Imu), core.Qos(dds.RELIABLE, *dds.BOUNDED))
    until(writer.get_matched_subscriptions)
    [writer.write(Imu("arm", *row)) for row in data.rows()]
    assert_same(decided(client, 8, device="arm"), model.predict(data))
"""
    isolated(sys.executable, "-c", script, timeout=120)


def test_a_serial_port_with_a_banner_and_a_header(model):
    board, port = pty.openpty()
    tty.setraw(port)
    with serving(model, sources=f"serial://{os.ttyname(port)}?baud=9600&device=uno") as client:
        text = "Starting up\r\n" + mixed(100).select("z", "x", "y").write_csv(line_terminator="\r\n")
        with open(board, "wb", closefd=False) as line:
            line.write(text.encode())
        assert_same(decided(client, 8, device="uno"), model.predict(mixed(100)))
        assert "Starting up" in client.get("/status").json()["problems"][0]["problem"]


def test_a_pipe_from_replay_needs_no_torch_and_ends_with_its_input(model, folder):
    data = [folder / "train.csv", "--series", "recording", "--where", "subject = 1"]
    played = subprocess.check_output([*SENSILLA, "replay", *data, "--to", "-", "--speed", "0"])
    script = "import sys; sys.modules['torch'] = None; from sensilla.cli import main; main()"
    serve = ["serve", folder / "model.sensilla", "--from", "-", "--to", "-", "--port", "0", "--store", "s.db"]
    lines = subprocess.check_output([sys.executable, "-c", script, *serve], input=played, timeout=60).splitlines()
    decisions, expected = [json.loads(own) for own in lines], model.predict(folder / "train.csv", where="subject = 1")
    assert_same(sorted(decisions, key=lambda own: own["device"]), expected, "recording", "subject")
    assert {own["device"] for own in decisions} == {"10", "11", "12"}


def test_replay_keeps_its_pace_and_marks_where_recordings_join(model, folder):
    with serving(model) as client:
        url = f"{client.service.url}/streams/one"
        played = sensilla.replay(folder / "train.csv", where="subject = 1", rate=100, speed=20, to=url)
        assert played["seconds"] > 0.85 and played["samples"] == 1800
        assert_same(
            decided(client, 51),
            model.predict(folder / "train.csv", where="subject = 1"),
            *PLACES,
            "recording",
            "subject",
        )


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("kafka://h/t", "must begin with one of"),
        ("mqtt://localhost", "needs a host and a topic"),
        ("mqtt://localhost/a/{id}", "but not {id}"),
        ("mqtt://localhost/a?qoss=1", "no option named 'qoss'"),
        ("mqtt://localhost/a?ca=x.pem", "in the clear"),
        ("mqtt://me:hunter/2@localhost/a", "In a password"),
        ("mqtt://me:${NOT_SET}@localhost/a", "NOT_SET, which is not set"),
        ("http://localhost/a", "POST /streams"),
        ("coap://0.0.0.0/a", "needs ?token="),
        ("modbus://localhost/1?x=coil:1", "write x as holding"),
        ("opc.tcp://me:hunter2@localhost/Plant", "server that is verified"),
    ],
)
def test_a_wrong_url_is_refused_at_the_start(folder, run, url, message):
    result = run("serve", folder / "model.sensilla", "--from", url, "--port", 0, "--store", "s.db")
    assert result.status == 2 and message in result.err and "hunter" not in result.err
    assert "hunter" not in run("serve", folder / "model.sensilla", "--from", url, url).err
