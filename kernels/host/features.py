"""List the CPU features that matter to kernels, and give each one a single spelling.

Linux, LLVM and macOS each name them differently. Flags that come and go with microcode or OS updates (mitigations, for
instance) are left out. Machines are grouped into hardware classes partly by their features, and such an update should
not move a machine to another class.
"""

import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

X86 = frozenset(
    {"sse2", "sse3", "ssse3", "sse4_1", "sse4_2", "avx", "avx2", "fma", "f16c", "bmi2", "avx_vnni"}
    | {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vbmi", "avx512_vnni", "avx512_bf16", "avx512_fp16"}
    | {"amx_tile", "amx_bf16", "amx_int8", "amx_fp16"}
)
ARM = frozenset({"neon", "fp16", "dotprod", "i8mm", "bf16", "sve", "sve2", "sme"})
KNOWN = X86 | ARM | {"altivec", "rvv"}


def _squash(name: str) -> str:
    return re.sub(r"[-_.]", "", name.lower())


#: Our name for each feature, by its name in lower case without punctuation.
_SPELLINGS = {_squash(name): name for name in KNOWN} | {
    "pni": "sse3",
    "asimd": "neon",
    "asimddp": "dotprod",
    "asimdhp": "fp16",
    "fullfp16": "fp16",
}


def canonical(name: str) -> str | None:
    """Return our name for a feature in anyone's spelling, or None if kernels do not care about it."""
    return _SPELLINGS.get(_squash(name))


def recognise(names: Iterable[str]) -> frozenset[str]:
    return frozenset(filter(None, map(canonical, names)))


def from_sysctl(text: str) -> frozenset[str]:
    """Return the features in the output of macOS's ``sysctl hw``."""
    options = re.findall(r"^hw\.optional\.(?:arm\.)?(?:FEAT_)?(\w+): *1$", text, re.MULTILINE)
    return recognise(option.replace("avx1_0", "avx").replace("avx2_0", "avx2") for option in options)


def arm_features_from_os(cpuinfo: Path = Path("/proc/cpuinfo")) -> frozenset[str]:
    """Return the features that the OS lists for every core of an Arm host."""
    if sys.platform == "darwin":
        return from_sysctl(subprocess.run(["/usr/sbin/sysctl", "hw"], capture_output=True, text=True).stdout)
    lines = re.findall(r"^Features\s*:(.*)", cpuinfo.read_text(), re.MULTILINE)
    return frozenset.intersection(*(recognise(line.split()) for line in lines or [""]))
