"""Write values as text, for a terminal, a page or a file. Users' text never becomes a control code or a formula."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kernelfleet.workers.model.measures import TIME, Readings

_TIME_UNITS = ((1e9, "s "), (1e6, "ms"), (1e3, "µs"))
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))
_BINARY_PREFIXES = ((2**40, "Ti"), (2**30, "Gi"), (2**20, "Mi"), (2**10, "Ki"))
#: What each noise flag means. A flag that is not listed is shown by its own name.
_DISTURBANCES = {
    "steal": "the hypervisor took CPU time",
    "preempted": "other programs used the CPU",
    "clock": "the CPU's clock speed varied",
    "spinning": "a variant left threads running",
    "few samples": "the timeout left fewer than six samples",
}


def plain(value: object) -> str:
    """Return a value as one line, with control characters spelt out so that they cannot drive the terminal."""
    if value is None:
        return ""
    if isinstance(value, dict):
        return " ".join(f"{plain(key)}={plain(item)}" for key, item in value.items())
    if isinstance(value, list):
        return " ".join(map(plain, value))
    text = str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def as_text(rows: Iterable[Mapping[str, object]], layout: str) -> Iterator[str]:
    """Yield rows as ``json`` or ``csv``. Nothing comes before the first row, so an early error prints no half array."""
    return _as_json(rows) if layout == "json" else _as_csv(rows)


def _as_json(rows: Iterable[Mapping[str, object]]) -> Iterator[str]:
    is_first, encode = True, json.JSONEncoder(allow_nan=False, check_circular=False).encode
    for row in rows:
        yield ("[" if is_first else ",\n ") + encode(row)
        is_first = False
    yield "[]\n" if is_first else "]\n"


def _as_csv(rows: Iterable[Mapping[str, object]]) -> Iterator[str]:
    buffer, columns = io.StringIO(), None
    writer = csv.writer(buffer, lineterminator="\n")
    for row in rows:
        if columns is None:
            columns = list(row)
            writer.writerow(columns)
        writer.writerow([_cell(row[name]) for name in columns])
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()


def _cell(value: object) -> object:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def count(number: int, noun: str) -> str:
    """Return ``1 host`` or ``1,200 hosts``."""
    if number == 1 or noun.endswith("series"):
        return f"{number:,} {noun}"
    return f"{number:,} {noun}es" if noun.endswith("s") else f"{number:,} {noun}s"


def figure(value: float) -> str:
    """Return a number to three significant digits, without an exponent."""
    return f"{value:,.{_decimals(value)}f}"


def _decimals(value: float) -> int:
    return max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0


def _time_unit(ns: float) -> tuple[float, str]:
    return next(((scale, unit) for scale, unit in _TIME_UNITS if ns >= scale), (1, "ns"))


def span(ns: float) -> str:
    """Return a time such as ``37.8 µs``."""
    scale, unit = _time_unit(ns)
    return f"{figure(ns / scale)} {unit}"


def quantity(value: float, unit: str) -> str:
    """Return a value of any measure, such as ``37.8 µs``, ``105 MiB``, ``1.20 G items/s`` or ``-0.250``."""
    size, sign = abs(value), "-" * (value < 0)
    if unit == "ns":
        return sign + span(size)
    if unit in ("bytes", "bytes/s"):
        scale, prefix = next(((scale, prefix) for scale, prefix in _BINARY_PREFIXES if size >= scale), (1, ""))
        return f"{sign}{figure(size / scale) if prefix else f'{size:.4g}'} {prefix}B{unit.removeprefix('bytes')}"
    if 0 < size < 0.001 or size >= 1e15:
        return f"{value:.2e} {unit}".strip()
    if size < 1e7 and size == int(size):
        return f"{sign}{int(size):,} {unit}".strip()
    return sign + amount(size, unit).strip()


def readings_in_words(readings: Readings) -> str:
    return ", ".join(f"{name} {quantity(one['value'], one['unit'])}" for name, one in readings.items())


def is_rough(ns: float, spread_ns: float) -> bool:
    """Say whether a time is uncertain by more than a third."""
    return spread_ns > ns / 3


def duration(ns: float, spread_ns: float) -> str:
    """Return a time such as ``37.8 ± 0.2 µs``. The spread is rounded up, so that it never reads as zero.

    An interval that is too wide for ``±`` to describe, as one stall among few samples makes it, gives ``~37.8 µs``.
    """
    if is_rough(ns, spread_ns):
        return f"~{span(ns)}"
    scale, unit = _time_unit(ns)
    decimals = _decimals(ns / scale)
    spread = max(1, math.ceil(spread_ns / scale * 10**decimals)) / 10**decimals
    return f"{ns / scale:.{decimals}f} ± {spread:.{decimals}f} {unit}"


def amount(number: float, unit: str) -> str:
    """Return an amount such as ``36.7 tokens`` or ``22.2 M items``."""
    scale, prefix = next(((scale, f"{prefix} ") for scale, prefix in _PREFIXES if number >= 10 * scale), (1, ""))
    return f"{figure(number / scale)} {prefix}{unit}"


def rate(per_second: float, unit: str) -> str:
    return f"{amount(per_second, unit)}/s"


def percent(share: float) -> str:
    """Return a share such as ``87%``."""
    return f"{share:.0%}"


def change(ratio: float) -> str:
    """Return a ratio of times as a change, such as ``+12.5%``."""
    return f"{ratio - 1:+.1%}"


def times(ratio: float) -> str:
    """Return a ratio such as ``1.25×``."""
    return f"{figure(ratio)}×"


def in_a_sentence(names: Sequence[str], most: int = 4) -> str:
    """Return ``a``, ``a and b`` or ``a, b and c``, and count those past the first few."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def pick_with_regret(name: str | None, regret: float) -> str:
    """Return a policy's pick, and how much longer it takes than the best if it is not that."""
    return f"{name} +{regret:.0%}" if regret else str(name)


def disturbances(flags: Iterable[str]) -> str:
    """Say in plain words what some noise flags mean."""
    return ", ".join(_DISTURBANCES.get(flag, flag) for flag in dict.fromkeys(flags))


def with_measure(name: str, measure: str) -> str:
    """Return a result's name, after its measure unless that is time."""
    return name if measure == TIME else f"{measure} of {name}"


def with_device(name: str, device: str) -> str:
    """Return a result's name, and its device unless that is the CPU."""
    return name if device == "cpu" else f"{name} on {device}"


def to_the_second(timestamp: str) -> str:
    """Shorten an ISO 8601 time in UTC to ``2026-03-01T02:00:00Z``."""
    return f"{timestamp[:19]}Z"
