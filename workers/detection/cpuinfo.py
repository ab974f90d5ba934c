"""Parse ``/proc/cpuinfo`` on x86, Arm, POWER and RISC-V. Features come from the flags, never from the model's name."""

import re
from collections import Counter
from dataclasses import dataclass, field

from kernelfleet.kernels.host.features import recognise

# On Arm, /proc/cpuinfo has no model name, only the numbers of an implementer and a part. This names them, in order from
# the weakest core to the strongest.
ARM_CORES = {
    (0x41, 0xD03): "Cortex-A53", (0x41, 0xD05): "Cortex-A55", (0x41, 0xD46): "Cortex-A510",
    (0x41, 0xD80): "Cortex-A520", (0x41, 0xD07): "Cortex-A57", (0x41, 0xD08): "Cortex-A72",
    (0x41, 0xD09): "Cortex-A73", (0x41, 0xD0B): "Cortex-A76", (0x41, 0xD0D): "Cortex-A77",
    (0x41, 0xD41): "Cortex-A78", (0x41, 0xD42): "Cortex-A78AE", (0x41, 0xD47): "Cortex-A710",
    (0x41, 0xD4D): "Cortex-A715", (0x41, 0xD81): "Cortex-A720", (0x41, 0xD87): "Cortex-A725",
    (0x41, 0xD44): "Cortex-X1", (0x41, 0xD48): "Cortex-X2", (0x41, 0xD4E): "Cortex-X3",
    (0x41, 0xD82): "Cortex-X4", (0x41, 0xD85): "Cortex-X925",
    (0x41, 0xD0C): "Neoverse-N1", (0x41, 0xD49): "Neoverse-N2", (0x41, 0xD8E): "Neoverse-N3",
    (0x41, 0xD40): "Neoverse-V1", (0x41, 0xD4F): "Neoverse-V2", (0x41, 0xD84): "Neoverse-V3",
    (0x46, 0x001): "A64FX", (0x48, 0xD01): "Kunpeng-920", (0x4E, 0x004): "Carmel", (0xC0, 0xAC3): "AmpereOne",
}  # fmt: skip


@dataclass(frozen=True)
class Cpuinfo:
    model: str | None = None
    #: Vendor, family and model number. It tells CPU generations apart where a hypervisor gives them all one name.
    signature: str | None = None
    #: The features that all the processors have.
    features: frozenset[str] = frozenset()
    microcode: str | None = None
    #: The processors of each kind of core, the strongest first. Empty if the file does not tell kinds apart.
    kinds: dict[str, list[int]] = field(default_factory=dict)


def parse(text: str) -> Cpuinfo:
    """Parse the text of /proc/cpuinfo."""
    blocks: dict[int, dict[str, str]] = {}
    block: dict[str, str] = {}
    for line in text.splitlines():
        key, _, value = (" ".join(part.split()) for part in line.partition(":"))
        if key == "processor" and value.isdecimal():
            block = blocks[int(value)] = {}
        block.setdefault(key, value)
    if not blocks:
        return Cpuinfo()
    first = next(iter(blocks.values()))
    features = frozenset.intersection(*map(_features, blocks.values()))
    if "CPU part" in first:
        kinds = _arm_kinds(blocks)
        return Cpuinfo(" + ".join(kinds), None, features, None, kinds)
    model = first.get("model name") or first.get("uarch") or first.get("cpu", "").partition(",")[0]
    signature = "-".join(first[key] for key in ("vendor_id", "cpu family", "model")) if "cpu family" in first else None
    return Cpuinfo(model or None, signature, features, first.get("microcode"), _intel_kinds(blocks))


def _features(block: dict[str, str]) -> frozenset[str]:
    flags = (block.get("flags") or block.get("Features", "")).split()
    if "altivec" in block.get("cpu", ""):
        flags.append("altivec")
    if re.match(r"rv\d+[a-z]*v", block.get("isa", "")):
        flags.append("rvv")
    return recognise(flags)


def _arm_kinds(blocks: dict[int, dict[str, str]]) -> dict[str, list[int]]:
    parts: dict[tuple[int, int], list[int]] = {}
    for cpu, block in blocks.items():
        parts.setdefault((int(block["CPU implementer"], 16), int(block["CPU part"], 16)), []).append(cpu)
    strength = {part: rank for rank, part in enumerate(ARM_CORES)}
    order = sorted(parts, key=lambda part: (strength.get(part, len(strength)), part), reverse=True)
    return {ARM_CORES.get(part, f"Arm {part[0]:#x}:{part[1]:#x}"): parts[part] for part in order}


def _intel_kinds(blocks: dict[int, dict[str, str]]) -> dict[str, list[int]]:
    """Split a hybrid CPU's cores by kind. All show the same flags, but only performance cores have two threads."""
    core_of = {cpu: (block.get("physical id"), block.get("core id")) for cpu, block in blocks.items()}
    threads = Counter(core_of.values())
    if next(iter(blocks.values())).get("vendor_id") != "GenuineIntel" or set(threads.values()) != {1, 2}:
        return {}
    return {
        name: [cpu for cpu, core in core_of.items() if threads[core] == count]
        for name, count in (("performance", 2), ("efficiency", 1))
    }
