"""A connector's URL. It never shows its secrets."""

import hashlib
import ipaddress
import os
import re
import ssl
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from sensilla.errors import SensillaError, first_line

T = TypeVar("T")
TLS = ("ca", "cert", "key")
PLACEHOLDER = re.compile(r"\{(\w*)\}")


class Address:
    def __init__(self, text: str) -> None:
        try:
            self.parts = parts = urlsplit(
                expanded(text if ":" in text else f"{text}:", "the URL"), allow_fragments=False
            )
            self.scheme, self.host, self.port = parts.scheme, parts.hostname or "", parts.port
        except SensillaError:
            raise
        except ValueError:
            raise SensillaError(
                "the URL's host or port is malformed. In a password, write / ? # @ as %2F %3F %23 %40."
            ) from None
        self.user, self.password = (own and unquote(own) for own in (parts.username, parts.password))
        self.options, self.path = (
            dict(parse_qsl(parts.query.replace("+", "%2B"))),
            unquote(parts.path).removeprefix("/"),
        )
        self.place = parts.netloc.rpartition("@")[2]
        self.is_web = self.scheme in ("http", "https", "ws", "wss")  # whose path and query may be secrets
        if "@" in parts.path + parts.query and not parts.username and self.port is not None and not self.is_web:
            raise SensillaError("the URL has @ after its host. In a password, write / ? # @ as %2F %3F %23 %40.")
        if wrong := set(PLACEHOLDER.findall(self.path)) - {"device", "channel"}:
            raise SensillaError(f"a URL may hold {{device}} and {{channel}}, but not {{{wrong.pop()}}}.")
        self.separator, self.escape = "/", escaper(r"^\$|[/+#%\x00]")
        self.topic, self.match = lru_cache(2**14)(self._topic), lru_cache(2**14)(self._match)

    def __str__(self) -> str:
        return f"{self.scheme}:{'//' if self.place or self.path else ''}{self.place}" + (
            "" if self.is_web else self.parts.path
        )

    @property
    def key(self) -> str:
        """What it is known by in the store, whatever its password is."""
        query = [own for own in self.options.items() if own[0] not in ("bearer", *TLS)]
        return hashlib.sha256(str([self.scheme, self.place, self.path, query]).encode()).hexdigest()[:16]

    @property
    def device(self) -> str:
        return self.options.get("device", "")

    def has(self, placeholder: str) -> bool:
        return f"{{{placeholder}}}" in self.path

    def option(self, name: str, default: T, kind: Callable[[str], T]) -> T:
        try:
            return kind(self.options[name]) if name in self.options else default
        except ValueError:
            raise SensillaError(f"its option {name} cannot be {self.options[name]!r}.") from None

    def choice(self, name: str, meanings: dict[str, T]) -> T:
        """The first is the default."""
        if (given := self.options.get(name, next(iter(meanings)))) not in meanings:
            raise SensillaError(f"its option {name} must be {' or '.join(meanings)}.")
        return meanings[given]

    def filter(self, wildcard: str) -> str:
        """For a subscription."""
        return self.separator.join(
            wildcard if PLACEHOLDER.search(own) else own for own in self.path.split(self.separator)
        )

    def _topic(self, device: str, channel: str = "") -> str:
        return PLACEHOLDER.sub(lambda own: self.escape(device if own[1] == "device" else channel), self.path)

    def _match(self, topic: str) -> tuple[str, str] | None:
        """The device and the channel. Behind a wildcard, with no {device}, each topic is a device."""
        level, found = f"[^{re.escape(self.separator)}]", {"device": self.device, "channel": ""}
        words = {"{device}": f"({level}+)", "{channel}": f"({level}+)", "#": ".*", "+": f"{level}*", "*": f"{level}*"}
        pieces = re.split(r"(\{\w+\}|(?<![^/.])[#+*](?![^/.]))", re.sub(r"^\$share/[^/]+/", "", self.path))
        pattern = "".join(words.get(own) or re.escape(own) for own in pieces)
        if not (match := re.fullmatch(pattern, topic)):
            return None
        found |= dict(zip(PLACEHOLDER.findall(self.path), map(unquote, match.groups()), strict=True))
        if not found["device"] and {"#", "+", "*"} & set(pieces):
            found["device"] = topic[: match.start(1)].rstrip(self.separator) if match.groups() else topic
        return found["device"], found["channel"]

    def tls(self) -> ssl.SSLContext | None:
        """The peer's certificate and name are always verified."""
        ca, cert, key = map(self.options.get, TLS)
        if not self.scheme.endswith("s") or self.scheme == "ws":
            if ca or cert:
                raise SensillaError(f"certificates are for {self.scheme}s://, and this would send in the clear.")
            return None
        try:
            context = ssl.create_default_context(cafile=ca)
            if cert:
                context.load_cert_chain(cert, key, password="")
        except OSError as error:
            raise SensillaError(f"cannot load its ca, cert or key: {error.strerror}.") from None
        return context

    def explained(self, error: BaseException) -> str:
        text = first_line(error)
        secrets = [self.password, self.parts.password, self.options.get("bearer"), self.options.get("token")]
        for own in filter(None, secrets + ([self.parts.query, self.parts.path[1:]] if self.is_web else [])):
            text = text.replace(own, "***")
        return text.rstrip(".") + "."


def escaper(pattern: str) -> Callable[[str], str]:
    """A name stays one level of a topic, and no wildcard."""
    return lambda name: re.sub(pattern, lambda own: f"%{ord(own[0]):02X}", name)


def expanded(text: str, what: str) -> str:
    """With each ${NAME} from the environment, so that no secret need be on a command line."""

    def value(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise SensillaError(f"{what} uses the variable {found[1]}, which is not set.")
        return quote(os.environ[found[1]], safe="") if text[found.end() :].startswith("@") else os.environ[found[1]]

    return re.sub(r"\$\{(\w+)\}", value, text)


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
