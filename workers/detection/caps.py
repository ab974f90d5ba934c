"""ISA caps: one host measured as if it had a smaller instruction set."""

from dataclasses import dataclass, field, replace

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.workers.model.records import NATIVE, Hardware


@dataclass(frozen=True)
class Cap:
    #: The CPU name that LLVM and ``-march`` take for this cap.
    cpu: str
    features: frozenset[str]
    #: The modules and libraries that obey ``variables``. A variant that needs any other is skipped under this cap.
    modules: frozenset[str] = frozenset()
    #: Environment variables that tell libraries to stay within the cap.
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def environment(self) -> dict[str, str]:
        # The CPU name is enough for LLVM, but `kernels.vector.target` reads the feature list, in LLVM's spelling.
        flags = ",".join(f"+{name.replace('sse4_', 'sse4.')}" for name in sorted(self.features))
        return {"NUMBA_CPU_NAME": self.cpu, "NUMBA_CPU_FEATURES": flags} | self.variables


_AVX2 = frozenset({"sse2", "sse3", "ssse3", "sse4_1", "sse4_2", "avx", "avx2", "fma", "f16c", "bmi2"})
_NUMPY_AVX512 = "X86_V4 AVX512_ICL AVX512_SPR"
_PEERS = frozenset({"numpy", "torch", "gguf", "mkl_rt", "dnnl"})

CAPS = {
    # numpy itself needs SSE4.2, so it cannot be limited to this cap. The variables limit it as far as possible.
    "sse2": Cap(
        "x86-64",
        frozenset({"sse2"}),
        variables={"OPENBLAS_CORETYPE": "Nehalem", "NPY_DISABLE_CPU_FEATURES": f"X86_V3 {_NUMPY_AVX512}"},
    ),
    "avx2": Cap(
        "x86-64-v3",
        _AVX2,
        _PEERS,
        {
            "OPENBLAS_CORETYPE": "Haswell",
            "NPY_DISABLE_CPU_FEATURES": _NUMPY_AVX512,
            "ATEN_CPU_CAPABILITY": "avx2",
            "MKL_ENABLE_INSTRUCTIONS": "AVX2",
            "ONEDNN_MAX_CPU_ISA": "AVX2",
        },
    ),
    "avx512": Cap(
        "x86-64-v4",
        _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
        _PEERS,
        {
            "OPENBLAS_CORETYPE": "SkylakeX",
            "NPY_DISABLE_CPU_FEATURES": "AVX512_ICL AVX512_SPR",
            "MKL_ENABLE_INSTRUCTIONS": "AVX512",
            "ONEDNN_MAX_CPU_ISA": "AVX512_CORE",
        },
    ),
    "neon": Cap("generic", frozenset({"neon"})),
}


def parse_isas(text: str) -> tuple[str, ...]:
    """Parse a list of caps such as ``native,avx2,sse2``."""
    names = tuple(dict.fromkeys(text.lower().replace(",", " ").split()))
    for name in names or [text]:
        if name != NATIVE and name not in CAPS:
            raise unknown("ISA", name, [NATIVE, *CAPS])
    return names


def can_run(hardware: Hardware, isa: str) -> bool:
    """Say whether a host has every feature of the ISA cap ``isa``. `NATIVE`, which means no cap, always can run."""
    return isa == NATIVE or CAPS[isa].features <= set(hardware.features)


def capped(hardware: Hardware, isa: str) -> Hardware:
    """Return the hardware as it appears under a cap, or raise InputError if the host cannot run that."""
    if not can_run(hardware, isa):
        raise InputError(f"this host ({hardware.cpu}) cannot run the {isa} instruction set; leave it out of --isa")
    return hardware if isa == NATIVE else replace(hardware, features=sorted(CAPS[isa].features), isa=isa)


def cap_cpu(hardware: Hardware) -> str | None:
    """Return the ``-march`` value that stands for a machine's ISA cap, or None if it has none."""
    return None if hardware.isa == NATIVE else CAPS[hardware.isa].cpu
