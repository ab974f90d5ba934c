"""Read a library's machine code, to check that it stays within an ISA cap and that the host's CPU can run it.

`with_cap` gives the compiler's arguments the cap's target, so that code which is built here passes that check.
"""

import functools
import hashlib
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from kernelfleet.workers.model.records import Hardware

#: Reported like an extension. Code that runs ``cpuid`` may choose its instructions at run time.
CPUID = "cpuid"
#: The extensions that affect a kernel's speed, as iced-x86 names them. SSE2 is left out, as every x86-64 has it.
_EXTENSION = re.compile(
    r"S?SSE[34].*|AVX.*|AMX.*|FMA4?|F16C|BMI.|LZCNT|POPCNT|MOVBE|ADX|GFNI|V?AES|V?PCLMUL.*|SHA.*|XOP|TBM"
)
#: Extensions that ``-march=x86-64-v3`` and ``v4`` allow, although the caps' feature lists do not name them.
_WITH_AVX2 = {"bmi1", "lzcnt", "movbe", "popcnt"}
_IMPLIED = {"avx2": _WITH_AVX2, "avx512": _WITH_AVX2 | {"avx512cd"}}
_LLVM_NAMES = {"bmi1": "bmi", "pclmulqdq": "pclmul"}


def with_cap(words: Sequence[str], cap_cpu: str | None) -> list[str]:
    """Return a compiler's arguments with the host's own CPU replaced by the cap's, if there is a cap.

    ``cap_cpu`` is the ``-march`` value that stands for the ISA cap, such as ``x86-64-v3``.
    """
    if cap_cpu is None:
        return list(words)
    return [f"-march={cap_cpu}" if word in ("-march=native", "-mcpu=native") else word for word in words]


def can_be_read(hardware: Hardware) -> bool:
    """Say whether there is a decoder for a machine's instructions."""
    return hardware.architecture == "x86_64"


def extensions_in(library: Path) -> dict[str, str]:
    """Map each x86 extension that a library uses to the first instruction that needs it."""
    import iced_x86
    from llvmlite.binding import ObjectFileRef

    first: dict[int, iced_x86.Instruction] = {}
    binary = ObjectFileRef.from_path(str(library))
    for section in binary.sections():
        if section.is_text():
            for instruction in iced_x86.Decoder(64, section.data()):
                first.setdefault(instruction.code, instruction)
    found: dict[str, str] = {}
    for instruction in first.values():
        mnemonic = f"{instruction:f}".partition(" ")[0]
        if mnemonic == "tzcnt":  # Compilers use it for any CPU, because an older one runs it as bsf.
            continue
        for name in (_feature_names()[feature] for feature in instruction.cpuid_features()):
            if _EXTENSION.fullmatch(name) or name.lower() == CPUID:
                found.setdefault(name.lower(), mnemonic)
    return found


def code_digest(library: Path) -> str:
    """Hash a library's code and data, without the parts that only describe its build, such as debugging information."""
    from llvmlite.binding import ObjectFileRef

    binary, found = ObjectFileRef.from_path(str(library)), hashlib.sha256()
    for section in binary.sections():
        if section.is_text() or re.search(rb"data|const|fatbin", section.name() or b""):
            found.update(section.data())
    return found.hexdigest()


#: For a file that does not change while this process runs.
extensions_of_file = functools.cache(extensions_in)


@functools.cache
def _feature_names() -> dict[int, str]:
    import iced_x86

    return {value: name for name, value in vars(iced_x86.CpuidFeature).items() if name.isupper()}


def above_cap(used: dict[str, str], capped: Hardware) -> str | None:
    """Return a skip reason if any extension in ``used`` is above the machine's ISA cap, or else None.

    ``used`` comes from `extensions_in`.
    """
    allowed = {_without_punctuation(name) for name in (*capped.features, *_IMPLIED.get(capped.isa, ()), CPUID)}
    above = [name for name in used if _without_punctuation(name) not in allowed]
    return f"uses {_listed(above, used)}, above the {capped.isa} cap" if above else None


def beyond_host(used: dict[str, str]) -> str | None:
    """Return a skip reason if this CPU lacks any of the ``used`` extensions, or else None.

    Code that runs ``cpuid`` passes, because it may avoid those instructions at run time.
    """
    host_features = _host_features()
    lacking = [name for name in used if not host_features.get(_without_punctuation(_LLVM_NAMES.get(name, name)), True)]
    return f"uses {_listed(lacking, used)}, which this CPU lacks" if lacking and CPUID not in used else None


@functools.cache
def _host_features() -> dict[str, bool]:
    from llvmlite.binding import get_host_cpu_features

    return {_without_punctuation(name): has for name, has in get_host_cpu_features().items()}


def _without_punctuation(name: str) -> str:
    return re.sub(r"[-_.]", "", name)


def _listed(names: Collection[str], used: dict[str, str]) -> str:
    return ", ".join(f"{name} ({used[name]})" for name in sorted(names))
