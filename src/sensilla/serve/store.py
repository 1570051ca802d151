"""What the service must not forget, in SQLite or PostgreSQL."""

import json
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import filelock
import sqlalchemy as sa

from sensilla.errors import SensillaError, first_line
from sensilla.files import check_writable

VERSION, LOCK, MODELS_KEPT, CHUNK = 1, 0x53454E53, 5, 20_000
Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
schema = sa.MetaData()


def _table(name: str, key: tuple[str, Any], **columns: Any) -> sa.Table:
    first = sa.Column(*key, primary_key=True, autoincrement=False)
    return sa.Table(name, schema, first, *(sa.Column(title, kind) for title, kind in columns.items()))


about = _table("about", ("name", sa.Text), value=sa.Text)
models = _table("models", ("name", sa.Text), title=sa.Text, content=sa.LargeBinary, used=sa.Double)
journal = _table("journal", ("id", Id), is_checkpoint=sa.Boolean, content=sa.LargeBinary)
cursors = _table("cursors", ("name", sa.Text), position=sa.BigInteger)
decisions = _table(
    "decisions", ("id", Id), device=sa.Text, made=sa.Double, place=sa.Double, is_shadow=sa.Boolean, body=sa.Text
)
# An excerpt and a correction have the id of their decision.
excerpts = _table("excerpts", ("id", Id), decision=sa.Text, samples=sa.Text)
alarms = _table(
    "alarms",
    ("id", Id),
    device=sa.Text,
    kind=sa.Text,
    text=sa.Text,
    decision=sa.BigInteger,
    raised=sa.Double,
    ended=sa.Double,
    acknowledged=sa.Double,
    operator=sa.Text,
    note=sa.Text,
)
corrections = _table("corrections", ("id", Id), device=sa.Text, label=sa.Text, operator=sa.Text, made=sa.Double)
sa.Index("decisions_of_device", decisions.c.device, decisions.c.id)
sa.Index("alarms_of_device", alarms.c.device, alarms.c.ended)


class Store:
    """One service owns a store. Times are seconds since 1970."""

    def __init__(self, place: str, only_reads: bool = False) -> None:
        self.closing, self.turn, self.only_reads = ExitStack(), threading.Lock(), only_reads
        try:
            self.engine = self._postgres(place) if "://" in place else self._sqlite(Path(place).expanduser())
            self.closing.callback(self.engine.dispose)
            self.name = self._opened()
        except BaseException as error:
            self.close()
            if not isinstance(error, sa.exc.SQLAlchemyError):
                raise
            raise SensillaError(
                f"cannot open the store{'' if '://' in place else f' {place}'}: {reason(error)}"
            ) from None

    def _sqlite(self, path: Path) -> sa.Engine:
        if self.only_reads and not path.is_file():
            raise SensillaError(f"the store {path} does not exist.")
        if not self.only_reads:
            check_writable(path)
            try:
                self.closing.enter_context(filelock.FileLock(f"{path.resolve()}.lock", timeout=0, thread_local=False))
            except filelock.Timeout:
                raise _taken() from None
            path.touch(0o600) if not path.exists() else None
        engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": 30})
        self.title, self.pragmas = str(path), ["page_size = 16384", "journal_mode = WAL"]
        sa.event.listen(engine, "connect", lambda link, _: link.execute("PRAGMA synchronous = FULL"))
        return engine

    def _postgres(self, text: str) -> sa.Engine:
        if not text.startswith(("postgres://", "postgresql://", "postgresql+psycopg://")):
            raise SensillaError("--store must be a file's name, or a URL that begins with postgresql://.")
        try:
            url = sa.make_url(text).set(drivername="postgresql+psycopg")
            engine = sa.create_engine(
                url, pool_pre_ping=True, hide_parameters=True, connect_args={"connect_timeout": 5}
            )
        except ImportError:
            raise SensillaError(
                'PostgreSQL needs an extra: pip install ".[industrial]" in Sensilla\'s folder.'
            ) from None
        except ValueError:
            raise SensillaError("--store is not a URL like postgresql://user:password@host/database.") from None
        self.title, self.pragmas = f"postgresql://{url.host or ''}/{url.database or ''}", []
        owner = self.closing.enter_context(engine.connect().execution_options(isolation_level="AUTOCOMMIT"))
        self.closing.callback(owner.invalidate)
        if not (self.only_reads or owner.scalar(sa.select(sa.func.pg_try_advisory_lock(LOCK)))):
            raise _taken()
        return engine

    def _opened(self) -> str:
        """Returns the store's name, which begins every id."""
        with self.engine.connect() as link:
            present = set(sa.inspect(link).get_table_names())
            known = {own.name: own.value for own in link.execute(sa.select(about))} if about.name in present else {}
            if int(known.get("version", VERSION)) > VERSION:
                raise SensillaError(f"the store {self.title} is from a newer Sensilla. Upgrade to open it.")
            if self.only_reads and "name" not in known:
                raise SensillaError(f"{self.title} is not the store of a Sensilla service.")
            if self.only_reads:
                return known["name"]
            if about.name not in present and (clash := present & set(schema.tables)):
                raise SensillaError(
                    f"{self.title} has a table {clash.pop()} that is not Sensilla's. Choose another --store."
                )
            for own in self.pragmas:
                link.exec_driver_sql(f"PRAGMA {own}")
            schema.create_all(link)
            if not known:
                known = {"version": str(VERSION), "name": secrets.token_hex(4)}
                link.execute(about.insert(), [{"name": name, "value": own} for name, own in known.items()])
            link.commit()
        return known["name"]

    def close(self) -> None:
        self.closing.close()

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self.turn, self.engine.begin() as link:
            yield link

    def rows(self, query: sa.Select[Any]) -> list[dict[str, Any]]:
        with self.engine.connect() as link:
            return [dict(own) for own in link.execute(query).mappings()]

    def scalar(self, query: sa.Select[Any]) -> Any:
        with self.engine.connect() as link:
            return link.scalar(query)

    def last(self, table: sa.Table) -> int:
        return self.scalar(sa.select(sa.func.max(table.c.id))) or 0

    def model(self, name: str) -> bytes:
        return self.scalar(sa.select(models.c.content).where(models.c.name == name))

    def corrected(self, most: int | None = None) -> list[dict[str, Any]]:
        """Operators' corrections, the newest first, each with its decision and samples."""
        query = sa.select(corrections, excerpts.c.decision, excerpts.c.samples).join(
            excerpts, excerpts.c.id == corrections.c.id
        )
        return [
            {name: own[name] for name in ("device", "label", "operator", "made")}
            | {name: json.loads(own[name]) for name in ("decision", "samples")}
            for own in self.rows(query.order_by(corrections.c.made.desc()).limit(most))
        ]

    def expire(self, before: float, most: int, delivered: dict[sa.Table, int]) -> bool:
        """Returns whether there is more to do. The newest rows stay, so that no id is used twice."""
        first, last = self.scalar(sa.select(sa.func.min(decisions.c.id))) or 0, self.last(decisions)
        bound = min(first + CHUNK, last - 1, delivered.get(decisions, last))
        is_old = (decisions.c.made < before) | (decisions.c.id <= last - most)
        ended = (alarms.c.ended < before) & (alarms.c.id <= min(self.last(alarms) - 1, delivered.get(alarms, 2**62)))
        wanted = sa.union(
            sa.select(alarms.c.decision).where(alarms.c.decision.is_not(None)), sa.select(corrections.c.id)
        )
        newest = sa.select(models.c.name).order_by(models.c.used.desc()).limit(MODELS_KEPT)
        with self.writing() as link:
            removed = link.execute(decisions.delete().where((decisions.c.id <= bound) & is_old)).rowcount
            link.execute(alarms.delete().where(ended))
            link.execute(excerpts.delete().where((excerpts.c.id < first) & excerpts.c.id.not_in(wanted)))
            link.execute(models.delete().where(models.c.name.not_in(newest)))
        return removed >= CHUNK


def put(link: sa.Connection, table: sa.Table, rows: Sequence[dict[str, Any]]) -> None:
    """Adds these rows, in place of any with their keys."""
    if rows:
        (key,) = table.primary_key
        link.execute(table.delete().where(key.in_([own[key.name] for own in rows])))
        link.execute(table.insert(), rows)


def reason(error: Exception) -> str:
    """The driver's own words, without the statement and its values."""
    return first_line(getattr(error, "orig", None) or error)


def _taken() -> SensillaError:
    return SensillaError("another service is using this store. Stop it, or give another --store.")
