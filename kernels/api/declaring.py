"""Declare benchmarks. The built-in ones and users' files both do so with `benchmark`, `grid` and `Case`.

A *benchmark* is an operation with a *reference*, a trusted function that gives the right answer. A *case* is the
benchmark at one set of parameters, and the *builder* is the function that makes a case's inputs. A *variant* is one
implementation of the benchmark. docs/benchmarks.md is the manual, and docs/glossary.md defines the other words.
"""

from __future__ import annotations

import enum
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast, get_args

from kernelfleet.kernels.api.compiled_variant import Compiled
from kernelfleet.kernels.api.needs import Needs
from kernelfleet.kernels.api.spelling import composed
from kernelfleet.kernels.errors import InputError, unknown

if TYPE_CHECKING:  # Commands that only read results import this module, and numpy would make them a sixth slower.
    import numpy as np

#: The parameters of a case, or the settings of a tuned variant, by name.
Params = dict[str, int | float | str | bool]
Role = Literal["kernel", "baseline", "peer", "yardstick"]
#: The number type of a benchmark's arithmetic. It says which of a machine's measured peak rates applies.
Arithmetic = Literal["f32", "fp16", "bf16", "int8", "quantized"]
Device = Literal["cpu", "cuda", "opencl"]
ArrayLibrary = Literal["cupy", "torch"]
#: A number of threads, or a share of the CPUs that are measured on.
ThreadCount = int | Literal["all", "half", "quarter"]
_SHARES = {"all": 1, "half": 2, "quarter": 4}
Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

#: The most combinations in one `grid`.
MAX_CASES = 100_000
#: The most cases that one benchmark may list. It is larger because grids can be joined, and suites repeat cases.
_MOST_LISTED = 3 * MAX_CASES
#: The most sets of settings that one variant may give as ``tune``.
MAX_CONFIGURATIONS = 10_000
#: The kinds of GPU, each with the hardware and the library that it needs. ``workers/devices`` has a module for each.
#: OpenCL needs no GPU, since a driver can run it on the CPU.
GPU_NEEDS = {"cuda": ("cuda", "module:numba_cuda"), "opencl": (None, "module:pyopencl")}
DEVICE_KINDS = ("cpu", *GPU_NEEDS)


class Backend(enum.IntEnum):
    """The kind of hardware on which a variant does its work."""

    CPU_SCALAR = 0
    CPU_SIMD = 1
    GPU_COMPUTE = 2
    GPU_TENSOR_CORE = 3
    NPU = 4

    @property
    def is_cpu(self) -> bool:
        return self in (Backend.CPU_SCALAR, Backend.CPU_SIMD)

    @property
    def is_gpu(self) -> bool:
        return self in (Backend.GPU_COMPUTE, Backend.GPU_TENSOR_CORE)


class Case:
    """The data of one case. A variant is called with ``inputs``, then with each output that is not an input.

    ``out`` is an array or a tuple of arrays. An input given as ``out`` is updated in place. With no ``out``, a
    variant returns its answer. ``flops``, ``bytes`` and ``items`` count the work of one call.
    A variant is verified again on different inputs, to catch one that remembers its answer. If the builder always
    makes the same inputs, ``substitute(rng)`` can supply other valid inputs of the same shapes.
    """

    def __init__(
        self,
        *inputs: Any,
        out: np.ndarray | Sequence[np.ndarray] | None = None,
        flops: float = 0,
        bytes: float = 0,
        items: float = 0,
        substitute: Callable[[np.random.Generator], Sequence[Any]] | None = None,
    ) -> None:
        import numpy as np

        self.inputs = inputs
        self.outputs = () if out is None else tuple(out) if isinstance(out, tuple | list) else (out,)
        if not all(isinstance(output, np.ndarray) for output in self.outputs):
            raise InputError("out must be a numpy array or a tuple of them")
        if any(isinstance(value, np.ndarray) and value.dtype.hasobject for value in self.arguments):
            raise InputError("arrays of Python objects cannot be guarded; pass a list instead")
        self.flops, self.bytes, self.items = float(flops), float(bytes), float(items)
        if not all(0 <= count < math.inf for count in (self.flops, self.bytes, self.items)):
            raise InputError("flops, bytes and items must be finite and not negative")
        self.substitute = substitute

    @property
    def arguments(self) -> tuple[Any, ...]:
        """What a variant is called with: the inputs, and then each output that is not also an input."""
        return (*self.inputs, *(out for out in self.outputs if not any(out is value for value in self.inputs)))

    @property
    def written(self) -> list[int]:
        """The position of each output among the arguments."""
        return [next(i for i, value in enumerate(self.arguments) if value is out) for out in self.outputs]

    @property
    def footprint(self) -> int:
        """The total size of the array arguments, in bytes."""
        import numpy as np

        return sum(value.nbytes for value in self.arguments if isinstance(value, np.ndarray))


@dataclass(frozen=True)
class Variant:
    """One implementation of a benchmark. ``Benchmark.variant`` describes the fields."""

    name: str
    function: Function
    needs: Needs
    backend: Backend
    role: Role
    threads: ThreadCount
    reference: Function | None
    tolerance: float
    prepare: Function | None
    skip: Callable[..., str | None] | None
    must_beat: str | Callable[..., str | None] | None
    device: Device = "cpu"
    #: The configurations that ``kernelfleet tune`` searches, with the default first.
    tune: tuple[Params, ...] = ()
    #: The configuration that this variant runs with, or None if the variant is not tunable.
    config: Params | None = None
    arrays: ArrayLibrary | None = None

    def instantiate(self) -> Function:
        """Return the callable to measure. A variant with ``tune`` is a factory, which is given its configuration."""
        if self.config is None or isinstance(self.function, Compiled):
            return self.function
        made = self.function(**self.config)
        if not callable(made):
            raise TypeError(f"a variant with tune must return the callable to measure, not {type(made).__name__}")
        return cast(Function, made)


@dataclass(frozen=True)
class ModelCase:
    """A case whose sizes and weights come from a GGUF model file, for ``--gguf``. See `catalog.model_reader`."""

    #: The name of the benchmark that the case belongs to.
    benchmark: str
    params: Params
    #: More keyword arguments for the builder. Unlike ``params``, they are not part of the case's id.
    extras: dict[str, Any]


@dataclass(eq=False)
class Benchmark:
    """An operation with a reference and a grid of parameters. ``benchmark`` describes the fields."""

    name: str
    #: The builder, ``build(rng, **params)``.
    build: Callable[..., Case]
    #: The parameters of each case that is timed: those given as ``cases``, and those of every suite.
    timed: list[Params]
    checked: list[Params]
    suites: dict[str, list[Params]]
    reference: Function | None
    tolerance: float
    arithmetic: Arithmetic | None
    cold: bool | Callable[..., bool]
    footprint: Callable[..., float] | None
    work: Callable[..., float] | None
    effort: float
    variants: dict[str, Variant] = field(default_factory=dict)
    version: str | None = None
    #: For a built-in benchmark whose builder was rewritten and whose work was not: the hash that users have stored.
    stored_definition: str | None = None

    def is_cold(self, params: Params) -> bool:
        """Say whether a case is to be timed with its data out of the caches."""
        return self.cold(**params) if callable(self.cold) else self.cold

    def variant(
        self,
        name: str,
        *,
        needs: str = "",
        backend: Backend = Backend.CPU_SIMD,
        role: Role = "kernel",
        threads: ThreadCount = 1,
        reference: Function | None = None,
        tolerance: float | None = None,
        prepare: Function | None = None,
        skip: Callable[..., str | None] | None = None,
        must_beat: str | Callable[..., str | None] | None = None,
        device: Device = "cpu",
        tune: Iterable[Params] | None = None,
        arrays: ArrayLibrary | None = None,
    ) -> Callable[[F], F]:
        """Add the decorated callable, or what `compiled` returns, as a variant.

        ``needs`` says what the host must have, as in ``"avx2|neon fma"``; see `Needs`. ``backend`` is stored with the
        results. ``threads`` is how many threads the variant is given, or what share of the CPUs.

        ``role`` says how it is compared. Speed-ups are given over the ``baseline``, and over the fastest ``peer``,
        which is another library's code. A ``yardstick`` does different work, is timed only for comparison, and never
        wins. If this variant is not faster than the one that ``must_beat`` names, the run exits with code 1, and with 3
        if that one was skipped. ``must_beat(**params)`` may instead return the name for each case, or None.

        ``reference`` and ``tolerance`` replace the benchmark's. ``prepare(*arguments)`` returns the arguments that the
        variant is really called with; it is untimed, and runs again whenever the inputs change. ``skip(**params)``
        returns the reason to leave a case out, or None.

        With ``device="cuda"``, the variant is measured on each NVIDIA GPU. Its arrays are already there, as
        numba-cuda's, or as those of the library that ``arrays`` names. With ``device="opencl"`` they are pyopencl's;
        see `opencl.kernel`.

        ``tune`` lists configurations, or sets of settings, for ``kernelfleet tune`` to search. The first is the
        default, which ``run`` measures. A compiled variant gets a configuration as ``-D`` flags. Any other is called
        with it as keyword arguments, and returns the callable to measure.
        """
        name = _check_name("variant", name)
        must_beat = composed(must_beat) if isinstance(must_beat, str) else must_beat
        if role not in get_args(Role):
            raise unknown("role", role, get_args(Role))
        if threads not in tuple(_SHARES) and not (isinstance(threads, int) and threads >= 1):
            raise InputError(f"threads must be a positive integer, 'all', 'half' or 'quarter', not {threads!r}")
        if must_beat is not None and not callable(must_beat) and must_beat not in self.variants:
            raise InputError(f"must_beat names {must_beat!r}, which is not an earlier variant of {self.name}")
        if device not in DEVICE_KINDS:
            raise unknown("device", device, DEVICE_KINDS)
        if arrays is not None and arrays not in get_args(ArrayLibrary):
            raise unknown("library of arrays", arrays, get_args(ArrayLibrary))
        if arrays is not None and device != "cuda":
            raise InputError(f'arrays={arrays!r} goes with device="cuda"; elsewhere, convert them in prepare')
        parsed, backend = Needs.parse(needs), Backend(backend)
        allowed = self.tolerance if tolerance is None else _check_tolerance(tolerance)

        configs = () if tune is None else _configurations(name, tune)

        def register(function: F) -> F:
            if name in self.variants:
                raise InputError(f"{self.name} already has a variant named {name!r}")
            variant = Variant(
                name, function, parsed, backend, role, threads, reference or self.reference, allowed,
                prepare, skip, must_beat, device, configs, configs[0] if configs else None, arrays,
            )  # fmt: skip
            self.variants[name] = _with_needs_of_device(_with_what_sources_imply(variant))
            return function

        return register


def _with_what_sources_imply(variant: Variant) -> Variant:
    """Set a compiled variant's device from its sources, and record the tuning flags that may name a header."""
    code = variant.function
    if not isinstance(code, Compiled):
        return variant
    quoted = [flag for config in variant.tune for flag in macro_flags(config) if flag.endswith(('"', ">"))]
    if quoted:
        code = replace(code, tuned_flags=tuple(dict.fromkeys(quoted)))
    return replace(variant, function=code, device=variant.device if code.device == "cpu" else code.device)


def _with_needs_of_device(variant: Variant) -> Variant:
    """Add a GPU's hardware and libraries to the needs of a variant that runs on it, and give it a GPU backend."""
    if variant.device not in GPU_NEEDS:
        return variant
    hardware, library = GPU_NEEDS[variant.device]
    # Hardware comes first, so that a host without it imports none of the libraries.
    first = [(hardware,)] if hardware else []
    last = [(library,), (f"module:{variant.arrays}",)] if variant.arrays else [(library,)]
    needs = Needs(tuple(dict.fromkeys((*first, *variant.needs.clauses, *last))))
    return replace(variant, needs=needs, backend=Backend.GPU_COMPUTE if variant.backend.is_cpu else variant.backend)


def threads_of(threads: ThreadCount, cpus: int) -> int:
    return threads if isinstance(threads, int) else max(1, cpus // _SHARES[threads])


def macro_flags(config: Params) -> list[str]:
    """Return a configuration as a compiler's ``-D`` flags. Booleans become 1 and 0."""
    return [f"-D{name}={int(value) if isinstance(value, bool) else value}" for name, value in config.items()]


def grid(**axes: Any) -> list[Params]:
    """Return every combination of the given values. A single value counts as a list of one. Join grids with ``+``."""
    given = [[v] if isinstance(v, str) or not isinstance(v, Iterable) else v for v in axes.values()]
    lists = [list(itertools.islice(values, MAX_CASES + 1)) for values in given]
    if math.prod(map(len, lists)) > MAX_CASES:
        raise InputError(f"a grid may have at most {MAX_CASES:,} points")
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*lists)]


def benchmark(
    cases: Iterable[Params] = ({},),
    *,
    reference: Function | None,
    tolerance: float = 1e-5,
    name: str | None = None,
    suites: Mapping[str, Iterable[Params]] | None = None,
    checked: Iterable[Params] = (),
    arithmetic: Arithmetic | None = "f32",
    cold: bool | Callable[..., bool] = False,
    footprint: Callable[..., float] | None = None,
    work: Callable[..., float] | None = None,
    effort: float = 1.0,
    version: int | str | None = None,
) -> Callable[[Callable[..., Case]], Benchmark]:
    """Declare a benchmark. The decorated ``build(rng, **params)`` returns one `Case`, and runs on the measuring host.

    - ``cases`` lists the parameters of each case to time.
    - ``reference(*inputs)`` returns the right outputs. None turns the comparison off, which is meant only for loops
      that compute nothing, such as those that measure a machine's peak rates.
    - ``tolerance`` bounds each element's error, relative to the size of the values in its part of the output (see "The
      scale of an error" in docs/method.md). Integers must be exact.
    - ``suites`` maps the name of a suite, such as ``quick``, to the cases that belong to it.
    - ``checked`` cases are verified by ``run --check`` and never timed.
    - ``arithmetic`` says which of the machine's peak rates a case's ``flops`` are compared with.
    - ``cold``, or ``cold(**params)``, keeps the data out of the caches.
    - ``footprint(**params)`` gives the bytes of a case's arrays, so that one too large for the host is skipped before
      it is built.
    - ``work(**params)`` gives a case's flops, for the estimate of a run's length.
    - ``effort`` multiplies the time that is spent on sampling.
    - ``version`` replaces the hash of the builder and the reference. Times are then compared through history until the
      version changes, whatever else is edited.
    """
    if arithmetic is not None and arithmetic not in get_args(Arithmetic):
        raise unknown("arithmetic", arithmetic, get_args(Arithmetic))
    if isinstance(version, bool) or not isinstance(version, int | str | None) or version == "":
        raise InputError(f"version must be an integer or a non-empty string, not {version!r}")

    def declare(build: Callable[..., Case]) -> Benchmark:
        title = _check_name("benchmark", name or build.__name__)
        members = {suite: _points(points) for suite, points in (suites or {}).items()}
        timed = _points(itertools.chain(cases, *members.values()))
        if not timed:
            raise InputError(f"{title} has no cases: an axis of its grid is empty")
        return Benchmark(
            title, build, timed, _points(checked), members, reference, _check_tolerance(tolerance), arithmetic, cold,
            footprint, work, effort, version=None if version is None else str(version),
        )  # fmt: skip

    return declare


def case_id(name: str, params: Params) -> str:
    """Return a case's name, such as ``linear[t=8,k=512,n=64]``. It can be pasted back as a filter."""
    return f"{name}[{','.join(f'{key}={value}' for key, value in params.items())}]" if params else name


def _points(cases: Iterable[Params]) -> list[Params]:
    """Return sets of parameters in their order, without duplicates, and with numpy's scalars as Python's."""
    points = ({key: _plain(key, value) for key, value in point.items()} for point in cases)
    distinct: dict[str, Params] = {}
    for count, point in enumerate(points):
        if count == _MOST_LISTED:
            raise InputError(f"a benchmark may list at most {_MOST_LISTED:,} cases; does a generator never end?")
        distinct.setdefault(repr(sorted(point.items())), point)
    return list(distinct.values())


def _configurations(variant: str, given: Iterable[Params]) -> tuple[Params, ...]:
    listed = [] if isinstance(given, Mapping) else list(itertools.islice(given, MAX_CONFIGURATIONS + 1))
    if not listed or not all(isinstance(config, Mapping) for config in listed):
        raise InputError(f"tune of {variant} must be a list of configurations, such as grid(UNROLL=[1, 2, 4])")
    if len(listed) > MAX_CONFIGURATIONS:
        raise InputError(f"{variant} may have at most {MAX_CONFIGURATIONS:,} configurations to tune")
    if not all(isinstance(key, str) and key.isidentifier() for config in listed for key in config):
        raise InputError(f"the names in the configurations of {variant} must be identifiers, such as UNROLL")
    return tuple(_points(listed))


def _plain(key: str, value: Any) -> int | float | str | bool:
    import numpy as np

    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, str) and value.isprintable():
        return value
    raise InputError(f"parameter {key}={value!r} must be a finite number, a boolean or printable text")


def _check_name(kind: str, name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[^\[\]/]{1,100}", name) or not name.isprintable():
        raise InputError(f"a {kind} needs a name of 1 to 100 printable characters without [, ] or /, not {name!r}")
    return composed(name)


def _check_tolerance(tolerance: float) -> float:
    if not 0 <= tolerance < 1:
        raise InputError(f"tolerance must be at least 0 and below 1, not {tolerance!r}")
    return tolerance
