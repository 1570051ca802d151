"""Times in messages."""

from datetime import UTC, datetime, tzinfo
from typing import Any

from sensilla.errors import SensillaError

TIME = "time"


def parsed(text: str, zone: tzinfo | None = None) -> tuple[float, bool]:
    """Seconds since 1970, and whether the stamp has a zone."""
    try:
        stamp = datetime.fromisoformat(text)
    except ValueError:
        raise SensillaError(f"the time {text[:40]!r} is not a number, or like 2025-01-31T09:30:00Z.") from None
    return (stamp.timestamp(), True) if stamp.tzinfo else (stamp.replace(tzinfo=zone or UTC).timestamp(), bool(zone))


def seconds(sample: dict[str, Any]) -> float | None:
    """Of a sample that `replay` sends, or the end of a decision that has stamps."""
    own = sample.get(TIME, sample["end"] if isinstance(sample.get("end"), str) else None)
    return parsed(own)[0] if isinstance(own, str) else own if isinstance(own, int | float) else None


def scalars(sample: dict[str, Any]) -> dict[str, Any]:
    """What formats without lists can carry."""
    return {key: own for key, own in sample.items() if key not in (TIME, "device") and not isinstance(own, list | dict)}
