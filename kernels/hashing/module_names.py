"""The name by which a module counts in a hash.

Hashes are stored, and a history is split where a definition's hash changes. A user's builder that calls ``ops`` reaches
kernelfleet's own modules, so moving one must not change the name that it counts by. When you move a module, add it
here; tests/formats/hashes.json shows whether any hash has changed.
"""

_KERNELS = "kernelfleet.kernels."
#: The start of a module's name below ``kernels``, and what stands for it. The first that matches counts.
_COUNTS_AS = {
    "suite.quantized.q4k_format": "q4k.formula",
    "suite.quantized.q4k.": "q4k.",
    "suite.transformer.": "dispatch.",
    "suite.": "",
    "host.": "",
}


def hashed_name(module: str) -> str:
    for start, replacement in _COUNTS_AS.items():
        if module.startswith(_KERNELS + start):
            return _KERNELS + replacement + module.removeprefix(_KERNELS + start)
    return module
