"""Fast ways to build results and case keys in bulk. The ordinary ways would take a third of an import's time."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

from kernelfleet.workers.model.records import Result

_DEFAULTS = asdict(Result("", "", {}, "", "ok"))


def quick_result(fields: Mapping[str, Any]) -> Result:
    """Return ``Result(**fields)``, but skip the frozen dataclass's ``__init__``, which sets forty fields one by one.

    ``fields`` must hold every required field, and ``measured_at``.
    """
    result = object.__new__(Result)
    values = _DEFAULTS.copy()
    values.update(fields)
    object.__setattr__(result, "__dict__", values)
    return result


def case_keys(cases: Iterable[tuple[str, Mapping[str, Any]]]) -> Iterator[str]:
    """Yield ``case_key(benchmark, params)`` for each pair. Parameters that cases share are encoded only once."""
    # Cached by id. Each entry keeps its object alive, so that the id cannot be reused.
    encoded: dict[int, tuple[Mapping[str, Any], str]] = {}
    for benchmark, params in cases:
        if id(params) not in encoded:
            encoded[id(params)] = params, json.dumps(params, sort_keys=True)
        text = f"[{json.encoder.encode_basestring_ascii(benchmark)}, {encoded[id(params)][1]}]"
        yield hashlib.sha256(text.encode()).hexdigest()[:16]
