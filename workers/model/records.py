"""What a worker reports: machines and results, as plain data. Importing this needs only the standard library."""

import functools
import hashlib
import json
import math
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, get_args

from kernelfleet.kernels.api import GPU_NEEDS
from kernelfleet.workers.model.measures import Readings
from kernelfleet.workers.model.tuning import SearchRecord

#: The value of `Hardware.isa` when there is no ISA cap.
NATIVE = "native"
FILE_FORMAT, FILE_VERSION = "kernelfleet-results", 4
Status = Literal["ok", "skipped", "wrong", "crashed", "timeout", "lost"]
#: The kinds of skip that code must tell apart. A result's ``reason`` is only for people to read.
#: ``not_chosen``: ``-k`` matches nothing in a program. ``unpaired``: this side of an ``ab`` works, and the other does
#: not. ``unusable_time``: another tool reported a time that is negative, missing or not a number. ``above_cap``: a
#: program cannot be held to the ISA cap. ``declined``: the benchmark itself ended with an error, as Google Benchmark's
#: ``SkipWithError`` does. That one is ``crashed``, unless both sides of an ``ab`` decline alike.
SkipKind = Literal["not_chosen", "unpaired", "unusable_time", "above_cap", "declined"]
#: The CPU, and the first GPU of each kind. A plan expects one result for each variant, on one of these devices. A host
#: with more GPUs adds a result for each further GPU.
PLANNED_DEVICES = ("cpu", *(f"{kind}:0" for kind in GPU_NEEDS))
CPU, FIRST_GPU = PLANNED_DEVICES[:2]
#: Identifies a result within its run: the machine's name, the `case_key` and the `slot`.
Key = tuple[str, str, str]
STATUSES = get_args(Status)
FAILED = ("wrong", "crashed", "timeout")
#: The `Result.role` of the built-in benchmarks that measure a machine's limits. A user's may have the same names.
CEILING = "ceiling"
NUMBA = "numba"
#: How a doubt starts if it is about the benchmark, and not about the variant.
WEAK = "the benchmark is weak: "


def digest(value: Any) -> str:
    """Return a short hash of JSON data, whatever the order of its objects' members."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def now() -> str:
    """Return the time in ISO 8601, in UTC."""
    return datetime.now(UTC).isoformat()


def horizon() -> str:
    """Return the latest time that can be believed. It allows a day, for a file that names no time zone."""
    return (datetime.now(UTC) + timedelta(days=1)).isoformat()


def nominal_gib(size: int) -> float:
    """Round bytes of memory up to the installed size in GiB: 1, 1.25, 1.5 or 1.75 times a power of two.

    The OS reports less than is installed, by an amount that varies. Up to 1% over a step still counts as that step.
    """
    gib = size / 2**30 / 1.01
    step = 2.0 ** math.floor(math.log2(gib)) / 4
    return math.ceil(gib / step) * step


@dataclass(frozen=True)
class Hardware:
    """A machine's hardware. A fact that cannot be read is None, never zero."""

    architecture: str
    cpu: str | None
    #: The vendor, family and model number, which tell CPU generations apart even if they have the same name.
    cpu_signature: str | None
    features: list[str]
    usable_cores: int | None
    #: The usable CPUs of each core class, the fastest class first. A core class is a kind of core, such as
    #: ``performance`` or ``efficiency``, or ``uniform`` if all cores are alike.
    core_classes: dict[str, list[int]]
    #: Bytes of data cache by level, such as ``L2``. ``caches`` is what one core of the fastest class can use, and
    #: ``all_caches`` is the total for all the cores of that class.
    caches: dict[str, int]
    all_caches: dict[str, int]
    numa_nodes: int | None
    memory_bytes: int | None
    #: Each is a `devices.interface.Gpu` as a dictionary.
    gpus: list[dict[str, Any]]
    #: Other accelerators that were detected, such as ``NPU: intel_vpu``.
    accelerators: list[str]
    #: The ISA cap, or `NATIVE` for none.
    isa: str = NATIVE

    @property
    def stable_facts(self) -> dict[str, Any]:
        """The facts that make a hardware class."""
        shared = ("architecture", "cpu", "cpu_signature", "features", "usable_cores", "isa")
        gpus = sorted(gpu["name"] or "unknown" for gpu in self.gpus if not gpu.get("duplicate"))
        return {name: getattr(self, name) for name in shared} | {
            "memory_gib": self.memory_bytes and nominal_gib(self.memory_bytes),
            "gpus": gpus,
        }

    @property
    def class_key(self) -> str:
        return digest(self.stable_facts)[:10]

    @property
    def cpu_name(self) -> str | None:
        """The CPU's name, unless that is what a tool writes when it cannot find one, as llama.cpp does on Arm."""
        return None if (self.cpu or "").lower() in ("", "cpu", "unknown") else self.cpu

    @property
    def gpu_summary(self) -> str:
        names = self.stable_facts["gpus"]
        return ", ".join(f"{names.count(name)}× {name}" for name in dict.fromkeys(names))

    @property
    def summary(self) -> str:
        facts = self.stable_facts
        parts = [self.cpu_name or "unknown CPU", f"{self.usable_cores or '?'} cores"]
        parts += [f"{facts['memory_gib']:g} GiB"] if self.memory_bytes else []
        parts += [f"{facts['gpus'].count(name)}× {name} GPU" for name in dict.fromkeys(facts["gpus"])]
        return ", ".join(parts + ([] if self.isa == NATIVE else [f"capped to {self.isa}"]))


@dataclass(frozen=True)
class Machine:
    name: str
    hardware: Hardware
    environment: dict[str, str]

    @property
    def warnings(self) -> list[str]:
        """Describe each setting that would make this machine's numbers misleading, and how to change it."""
        found = [gpu["problem"] for gpu in self.hardware.gpus if gpu["problem"]]
        if self.hardware.isa == NATIVE and (forced := self.environment.get("blas_forced")):
            found.append(f"the BLAS kernel is forced by {forced}, which can slow numpy; unset it")
        if self.environment.get("governor") in ("ondemand", "conservative", "schedutil"):
            found.append(
                f"the {self.environment['governor']} governor varies the CPU's clock speed; "
                "for steadier times, set it to performance"
            )
        if int(self.environment.get("niceness", 0)) > 0:
            found.append("measurements run at low priority; on a Ray node, set RAY_worker_niceness=0")
        return list(dict.fromkeys(found))


@dataclass(frozen=True)
class Result:
    """One variant of one case on one machine. Only ``ok`` has values, and only the other statuses have a reason."""

    machine: str
    benchmark: str
    params: dict[str, Any]
    variant: str
    status: Status
    reason: str | None = None
    device: str = "cpu"
    measured_at: str = field(default_factory=now)
    #: The variant's role (``kernel``, ``baseline``, ``peer`` or ``yardstick``), ``program`` for a whole program, or
    #: `CEILING`.
    role: str | None = None
    backend: str | None = None
    #: How ``samples_ns`` were timed: ``native``, ``python`` or ``device``. ``floor_ns`` is an empty call on that clock.
    clock: str | None = None
    floor_ns: float | None = None
    #: The time of one call in each round. Every variant of a case starts at the same round, so samples pair up.
    samples_ns: list[float] = field(default_factory=list)
    #: The same rounds timed from Python, for a variant on another clock that has to be compared with a Python one.
    python_samples_ns: list[float] = field(default_factory=list)
    calls_per_sample: int | None = None
    median_ns: float | None = None
    #: The ends of the median's 95% interval.
    low_ns: float | None = None
    high_ns: float | None = None
    #: The fastest sample.
    best_ns: float | None = None
    #: ``flops``, ``bytes`` and ``items`` are the work of one call, as the case declares it.
    flops: float | None = None
    bytes: float | None = None
    items: float | None = None
    #: What ``items`` counts, such as ``tokens``, if that is known.
    item_unit: str | None = None
    #: The size of the case's output arrays, and below it the size of all its arrays.
    written_bytes: int | None = None
    footprint_bytes: int | None = None
    #: The number type of the arithmetic, such as ``f32``. It says which of the machine's ceilings applies.
    arithmetic: str | None = None
    cold: bool | None = None
    #: The largest error that verification found in any output element, divided by that element's scale (see
    #: `measuring.scales`).
    error: float | None = None
    cpu_ghz: float | None = None
    #: Flags that name what may have disturbed the timing, such as ``steal`` or ``preempted``.
    noise: list[str] = field(default_factory=list)
    threads: int | None = None
    #: The kind of core that it ran on: a key of `Hardware.core_classes`.
    core_class: str | None = None
    #: ``definition_hash`` identifies the benchmark's builder and reference, and ``code_hash`` the variant's code.
    definition_hash: str | None = None
    code_hash: str | None = None
    #: The variant's needs, as it declared them.
    needs: str | None = None
    #: The compiler or GPU driver that built the variant, with its version. It counts as part of the environment, but is
    #: stored for each result because variants can use different compilers. For a jitted variant it is `NUMBA`,
    #: followed by any settings that the kernel picked by timing the host.
    compiler: str | None = None
    #: The configuration that ``tune`` measured, and what its search found.
    config: dict[str, Any] | None = None
    search: SearchRecord | None = None
    #: A hash of a compiled configuration's code and constants, for the search to compare. It is not stored.
    machine_code: str | None = None
    #: The project's program that reported it, and whether that program's ``check`` passed.
    program: str | None = None
    verified: bool | None = None
    #: Seconds of warming up and sampling spent on it.
    measuring_s: float | None = None
    skip_kind: SkipKind | None = None
    #: Why an ``ok`` may prove little: it fails on inputs that its builder does not make, or its benchmark is `WEAK`.
    doubts: list[str] | None = None
    #: The value of each measure other than time, by its name. A result may have these and no time.
    measures: Readings | None = None
    #: What a tool's benchmark said of itself, as with Google Benchmark's ``SetLabel``.
    label: str | None = None
    #: Once ``prune`` has dropped the samples, what followed from them: ``samples``, ``standing`` and ``from_python``.
    pruned: dict[str, Any] | None = None

    @property
    def key(self) -> Key:
        return self.machine, case_key(self.benchmark, self.params), slot(self.variant, self.device)


def slot(variant: str, device: str) -> str:
    """Return a result's key within its case: the variant's name, plus the device for any GPU after the first."""
    return variant if device in PLANNED_DEVICES else f"{variant}/{device}"


def case_key(benchmark: str, params: dict[str, Any]) -> str:
    """Return the hash that identifies a case.

    The hash is cached, because it is needed for every result and many results share a case. The cache keeps 1, 1.0 and
    True apart.
    """
    if 0 in params.values():  # Bypass the cache, which cannot tell 0.0 from -0.0.
        return digest([benchmark, params])
    return _case_key(benchmark, *params, *params.values())


@functools.lru_cache(1 << 16, typed=True)
def _case_key(benchmark: str, *flat: Any) -> str:
    """Hash a case. ``flat`` holds all the parameters' names and then all their values, since a dict is not hashable."""
    return digest([benchmark, dict(zip(flat[: len(flat) // 2], flat[len(flat) // 2 :], strict=True))])
