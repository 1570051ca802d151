"""A simulated plant, whose files the guides use."""

from collections.abc import Callable
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from sensilla.data.runs import Floats

Generator = np.random.Generator


def _wander(rng: Generator, rows: int, memory: int) -> Floats:
    """Smooth noise of unit size."""
    return np.convolve(rng.normal(size=rows + memory - 1), np.hanning(memory), "valid") / np.linalg.norm(
        np.hanning(memory)
    )


def _stamps(rows: int, step: timedelta) -> pl.Series:
    return pl.Series("time", [datetime(2024, 3, 1) + number * step for number in range(rows)])


def pumps(rng: Generator) -> pl.DataFrame:
    """Two pumps of different sizes that stop each night. On the last day one leaks, and the other shakes."""
    frames, minute = [], np.arange(4 * 1440)
    for name, size, leaks in [("north", 1.0, True), ("south", 3.0, False)]:
        speed = (1450 + 60 * _wander(rng, len(minute), 40)) * (minute % 1440 > 120)
        fault = (minute > 5000) & (minute < 5200)
        flow = size * (speed / 50 * (1 - 0.05 * fault * leaks) + rng.normal(0, 0.15, len(minute)))
        shaking = speed / 700 + rng.normal(0, 0.1 + 0.3 * fault * (not leaks))
        readings = {"speed": speed, "flow": flow, "vibration": shaking, "fault": fault * 1}
        frames.append(pl.DataFrame({"time": _stamps(len(minute), timedelta(minutes=1)), "pump": name} | readings))
    return pl.concat(frames)


def engines(rng: Generator, still_running: bool = False) -> pl.DataFrame:
    frames = []
    for number, life in enumerate(rng.integers(90, 200, 8 if still_running else 40), 1):
        cycle = np.arange(1, life + 1 - still_running * rng.integers(5, 60))
        wear = np.exp((cycle - life) / 30)
        heat, oil = rng.normal(640, 1) + 12 * wear, rng.normal(4, 0.05) - 0.6 * wear
        frames.append(
            pl.DataFrame(
                {"engine": number, "cycle": cycle, "heat": rng.normal(heat, 0.8), "oil": rng.normal(oil, 0.05)}
            )
        )
    return pl.concat(frames)


def kiln(rng: Generator) -> pl.DataFrame:
    """The laboratory measures quality every ten minutes. It follows the fuel of a quarter of an hour before."""
    fuel, feed = _wander(rng, 6000, 30), _wander(rng, 6000, 60)
    quality = pl.Series(90 + 2 * np.tanh(np.roll(fuel, 15)) - feed + rng.normal(0, 0.2, 6000))
    readings = {
        "fuel": 12 + fuel,
        "feed": 80 + 5 * feed,
        "quality": quality.set(pl.Series(np.arange(6000) % 10 > 0), None),
    }
    return pl.DataFrame({"time": _stamps(6000, timedelta(minutes=1))} | readings)


def power(rng: Generator) -> pl.DataFrame:
    """The load has two outages, and is still to come for the last day, whose temperature is forecast."""
    hour = np.arange(24 * 120)
    day = np.sin(2 * np.pi * (hour - 9) / 24)
    temperature = 12 + 4 * day + 5 * _wander(rng, len(hour), 60)
    load = 300 + 40 * day * (hour // 24 % 7 < 5) - 6 * temperature + rng.normal(0, 5, len(hour))
    is_absent = (hour >= len(hour) - 24) | np.isin(hour // 12, (40, 150))
    return pl.DataFrame(
        {
            "time": _stamps(len(hour), timedelta(hours=1)),
            "load": np.where(is_absent, np.nan, load),
            "temperature": temperature,
        }
    )


def press(rng: Generator) -> pl.DataFrame:
    """Strokes of three phases, each judged at its peak. A worn tool rings, and a dry one pushes harder."""
    frames = []
    for number in range(360):
        is_worn, is_dry, lengths = number // 12 % 2, number // 30 % 2, rng.integers(16, 32, 3)
        phase = np.repeat(["rest", "push", "return"], lengths)
        push = np.sin(np.linspace(0, np.pi, lengths[1])) * (8 + 3 * is_dry) + is_worn * np.cos(
            2.5 * np.arange(lengths[1])
        )
        clean = np.concatenate([np.zeros(lengths[0]), push, np.full(lengths[2], -1.5)])
        part = pl.Series([None] * len(phase), dtype=pl.String).scatter(
            int(lengths[0] + lengths[1] // 2), "scrap" if is_worn else "good"
        )
        frames.append(
            pl.DataFrame(
                {"force": rng.normal(clean, 0.4), "phase": phase, "part": part, "worn": is_worn, "dry": is_dry}
            )
        )
    return pl.concat(frames)


def connections(rng: Generator) -> pl.DataFrame:
    attack = rng.random(4000) < 0.15
    service = np.where(
        attack, rng.choice(["telnet", "modbus", "ssh"], 4000), rng.choice(["modbus", "opcua", "ssh"], 4000)
    )
    sizes = {"bytes": rng.lognormal(6 - 2.5 * attack, 0.7).round(), "retries": rng.poisson(0.2 + 4 * attack)}
    return pl.DataFrame({"service": service} | sizes | {"attack": attack * 1})


FILES: dict[str, Callable[[Generator], pl.DataFrame]] = {
    "pumps.csv": pumps,
    "engines.csv": engines,
    "fleet.csv": lambda rng: engines(rng, still_running=True),
    "kiln.csv": kiln,
    "power.csv": power,
    "press.csv": press,
    "connections.csv": connections,
}


def contents() -> dict[str, bytes]:
    frames = {name: make(np.random.default_rng(seed)) for seed, (name, make) in enumerate(FILES.items())}
    return {
        name: frame.fill_nan(None).write_csv(float_precision=3, datetime_format="%F %R").encode()
        for name, frame in frames.items()
    }
