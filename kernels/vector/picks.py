"""Choose between ways of doing the same work by timing them on this host, once, where the best depends on the CPU."""

import hashlib
import json
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from numba.core import config

from kernelfleet.kernels.host.cache import exclusive, host_folder, sources_hash
from kernelfleet.kernels.host.facts import HOST
from kernelfleet.kernels.vector.target import FEATURES

#: Another choice must be this much faster than the first, so that noise does not decide.
_WORTH_CHANGING = 1.03
_ROUNDS = 15
_picked: dict[str, int] = {}


def picked(name: str, choices: Sequence[int], trial: Callable[[], Callable[[int], object]]) -> int:
    """Return the fastest of some settings. The first must be a plain one, which is safe on any CPU.

    ``trial()`` sets up, and returns the function to time. The pick is kept in the cache folder, for this kind of CPU.
    """
    if name not in _picked:
        key = f"{_cpu()} {config.CPU_NAME} {sorted(FEATURES)} {sources_hash(Path(__file__).parents[1])}"
        folder = host_folder("compiled", "picks", hashlib.sha256(key.encode()).hexdigest()[:16])
        with exclusive(folder):
            with suppress(OSError, ValueError):
                _picked[name] = int(json.loads((folder / name).read_text()))
            if _picked.get(name) not in choices:
                _picked[name] = _fastest(choices, trial())
                (folder / name).write_text(json.dumps(_picked[name]))
    HOST.picks_used[name] = _picked[name]
    return _picked[name]


def _cpu() -> str:
    from llvmlite import binding

    return str(binding.get_host_cpu_name())


def _fastest(choices: Sequence[int], run: Callable[[int], object]) -> int:
    def timed(choice: int) -> int:
        start = time.perf_counter_ns()
        run(choice)
        return time.perf_counter_ns() - start

    run(choices[0])
    rounds: list[Mapping[int, int]] = [{choice: timed(choice) for choice in choices} for _ in range(_ROUNDS)]
    gains = {choice: statistics.median(one[choices[0]] / one[choice] for one in rounds) for choice in choices}
    best = max(choices, key=gains.__getitem__)
    return best if gains[best] > _WORTH_CHANGING else choices[0]
