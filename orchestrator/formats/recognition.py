"""Reading other tools' results, and our own files.

Each file in ``readers`` is one format, with ``NAME``, ``recognises(source)`` and ``read(source)``.
"""

import importlib
import pkgutil
from collections.abc import Iterator
from types import ModuleType

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats import readers
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Item


def read(source: Source) -> tuple[str, Iterator[Item]]:
    """The format's name, and the file's contents. An error may come at any item, and names its place in the file."""
    modules: list[ModuleType] = [
        importlib.import_module(f"{readers.__name__}.{found.name}") for found in pkgutil.iter_modules(readers.__path__)
    ]
    for module in modules:
        if module.recognises(source):
            return module.NAME, iter(module.read(source))
    if source.looks_like_json:
        _ = source.document  # If it is broken, that is the more useful thing to say.
    known = ", ".join(module.NAME for module in modules)
    raise InputError(f"it is in none of the formats that can be imported: {known}")
