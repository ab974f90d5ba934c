"""The words of ``needs`` that a machine satisfies."""

from kernelfleet.workers.model.records import Hardware


def capabilities(hardware: Hardware, system: str, cores: int) -> set[str]:
    working = [gpu for gpu in hardware.gpus if not gpu["problem"]]
    facts = {
        "linux": system == "Linux",
        "macos": system == "Darwin",
        "multicore": cores > 1,
        "cuda": bool(working),
        "tensor_cores": any(gpu["tensor_cores"] for gpu in working),
        "npu": any(name.startswith("NPU") for name in hardware.accelerators),
    }
    return {hardware.architecture, *hardware.features, *(word for word, true in facts.items() if true)}
