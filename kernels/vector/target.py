"""Describe the target, which is the CPU that numba compiles for.

It is the host's CPU, unless ``NUMBA_CPU_NAME`` and ``NUMBA_CPU_FEATURES`` limit it to an older instruction set, as
``--isa`` does. An instruction that the target lacks aborts the process inside LLVM, so code generators ask here first.
"""

import platform

from numba.core import codegen, config

from kernelfleet.kernels.host.features import arm_features_from_os, recognise

X86 = platform.machine() == "x86_64"
ARM = platform.machine() in ("aarch64", "arm64")

_flags = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_always = ["sse2"] if X86 else ["neon"] if ARM else []
#: The target's CPU features, as the module `features` spells them.
FEATURES = recognise([flag[1:] for flag in _flags.split(",") if flag.startswith("+")] + _always)
if ARM and config.CPU_FEATURES is None:
    # LLVM's list for an Arm host leaves out dotprod, i8mm and bf16 on Linux, and is empty on macOS.
    FEATURES |= arm_features_from_os()

#: 32-bit lanes in one register.
LANES = 16 if "avx512bw" in FEATURES else 8 if "avx" in FEATURES else 4
#: The number of vector registers.
REGISTERS = 32 if LANES == 16 or ARM else 16
