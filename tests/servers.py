"""Real servers on loopback, and ways to ask a running service."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import polars as pl
import psutil
from makers import program
from polars.testing import assert_frame_equal

ROOT = Path(__file__).parent.parent
RAY_HEAD = "127.0.0.2:6379"
SYSTEM = ["/usr/sbin", "/usr/lib/rabbitmq/bin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]


def system_program(name):
    return shutil.which(name, path=os.pathsep.join(SYSTEM)) or program(name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as own:
        return own.getsockname()[1]


def until(holds, seconds=40):
    end = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < end, "it did not happen in time"
        time.sleep(0.02)
    return found


def listens(port):
    with socket.socket() as own:
        return own.connect_ex(("127.0.0.1", port)) == 0


class Server(contextlib.AbstractContextManager):
    """These refuse to run as root, so they get a folder that anyone may write."""

    def __init__(self):
        self.port, self.folder = free_port(), Path(tempfile.mkdtemp())
        self.folder.chmod(0o777)
        self.user = {"user": "nobody", "group": "nogroup"} if os.geteuid() == 0 else {}

    def run(self, *command, **more):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(list(map(str, command)), cwd=self.folder, **quiet, **self.user, **more)

    def start(self):
        self.process = self.launch()
        until(lambda: self.is_ready() or self.process.poll() is not None, 90)
        assert self.process.poll() is None

    def is_ready(self):
        return listens(self.port)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


class Mosquitto(Server):
    def __init__(self, more="allow_anonymous true"):
        super().__init__()
        self.more, self.url = more, f"mqtt://127.0.0.1:{self.port}"

    def launch(self):
        own = f"listener {self.port} 127.0.0.1\npersistence_location {self.folder}/\n{self.more}\n"
        (self.folder / "conf").write_text((ROOT / "deploy/mosquitto.conf").read_text() + own)
        return self.run(system_program("mosquitto"), "-c", "conf")


class RabbitMq(Server):
    def launch(self):
        (self.folder / "r.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{self.port}\n")
        mapper = str(free_port())
        own = {"NODENAME": "test@localhost", "CONFIG_FILE": self.folder / "r.conf", "DIST_PORT": free_port()}
        own |= dict.fromkeys(("MNESIA_BASE", "LOG_BASE"), self.folder) | {"ENABLED_PLUGINS_FILE": self.folder / "none"}
        own["SERVER_ADDITIONAL_ERL_ARGS"] = "-kernel inet_dist_use_interface {127,0,0,1} +S 1 +sbwt none"
        settings = {f"RABBITMQ_{name}": str(value) for name, value in own.items()}
        settings |= {"HOME": str(self.folder), "ERL_EPMD_ADDRESS": "127.0.0.1", "ERL_EPMD_PORT": mapper}
        settings |= {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.mapper = self.run(program("epmd"), env=settings)
        until(lambda: listens(int(mapper)))
        return self.run(system_program("rabbitmq-server"), env=settings, start_new_session=True)

    def stop(self):
        os.killpg(self.process.pid, 9)
        self.mapper.kill()
        self.process.wait(), self.mapper.wait()


class Postgres(Server):
    def launch(self):
        self.url = f"postgresql://tester:hunter2@127.0.0.1:{self.port}/postgres"
        if not (self.folder / "data").exists():
            assert not self.run(
                system_program("initdb"), "-D", "data", "-U", "tester", "-E", "UTF8", "--no-sync"
            ).wait()
        return self.run(system_program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "")

    def is_ready(self):
        return not self.run(system_program("pg_isready"), "-h", "127.0.0.1", "-p", self.port).wait()

    def stop(self):
        self.process.send_signal(2)
        self.process.wait()


@contextlib.contextmanager
def event_loop():
    """Gives a function that runs a coroutine on another thread's loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield lambda work: asyncio.run_coroutine_threadsafe(work, loop).result(60)
    loop.call_soon_threadsafe(loop.stop)


@contextlib.contextmanager
def webhook(port, context=None):
    """Gives the list of what is posted to it."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))) | {"path": self.path})
            self.send_response(404 if "unknown" in self.path else 204), self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True) if context else server.socket
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield posts
        server.shutdown()


@contextlib.contextmanager
def serving(model, **options):
    """Gives an HTTP client, which has the service as `service`."""
    service = model.serve(**{"port": 0, "store": "store.db"} | options)
    with service, httpx.Client(base_url=service.url, trust_env=False, timeout=60) as client:
        client.service = service
        until(lambda: all(own.connected for own in service.sources))
        yield client


@contextlib.contextmanager
def running(*words):
    """The command, whose last word is its port. It must then stop in good order."""
    process, port = subprocess.Popen([sys.executable, "-m", "sensilla", *map(str, words)]), int(words[-1])
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
            until(lambda: listens(port))
            client.get("/health")
            client.process = process
            yield client
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 0
    finally:
        process.kill()


def decided(client, count, **query):
    def enough():
        found = client.get("/decisions", params={"limit": 10_000} | query).json()
        found = [own for own in found if len(own) > 4 and "detail" not in own]
        return found if len(found) >= count else None

    return until(enough)


def assert_same(decisions, expected, *left_out):
    """As `predict`'s frame would be in JSON."""
    expected = pl.DataFrame(
        json.loads(expected.drop("file", *left_out, strict=False).write_json()), infer_schema_length=None
    )
    got = pl.DataFrame(
        [own for own in decisions if len(own) > 4 and "detail" not in own], infer_schema_length=None
    ).select(expected.columns)
    assert_frame_equal(got, expected, abs_tol=2e-4, rel_tol=2e-4, check_dtypes=False)


def isolated(*command, timeout):
    """Runs where loopback is the only network, and leaves no process behind."""
    alone = [program("unshare"), "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    setting_up = ["sh", "-c", f'{program("ip")} link set lo up && exec "$@"', "-"]
    subprocess.run([*alone, *setting_up, *command], check=True, timeout=timeout)


class RayNode(subprocess.Popen):
    def processes(self):
        return [] if self.poll() is not None else [own := psutil.Process(self.pid), *own.children(recursive=True)]

    def kill(self):
        """Every process of the node at once, as when its power fails."""
        for own in self.processes():
            with contextlib.suppress(psutil.Error):
                own.kill()

    def __exit__(self, *error):
        self.kill()
        super().__exit__(*error)


def ray_node(folder, is_head=False):
    """One core. The head is at a fixed port, so call this only inside `isolated`."""
    words = [
        Path(sys.executable).with_name("ray"),
        "start",
        "--block",
        "--num-cpus=1",
        f"--object-store-memory={2**28}",
    ]
    head = ["--head", "--include-dashboard=false", "--node-ip-address=127.0.0.2"]
    words += head if is_head else [f"--address={RAY_HEAD}", "--node-ip-address=127.0.0.3"]
    node = RayNode(words, env=os.environ | {"RAY_TMPDIR": folder, "PYTHONUNBUFFERED": "1"}, stdout=subprocess.PIPE)
    assert any(b"Ray runtime started" in line for line in node.stdout)
    return node
