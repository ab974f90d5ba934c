"""Pack a user's benchmark files into the plan, and unpack them on each host, so that all measure the same code.

A Python file is sent as text. A compiled variant's files may hold any bytes, so they are compressed and sent in base64.
"""

import base64
import os
import sys
import tokenize
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kernelfleet.kernels import Variant
from kernelfleet.kernels.api.compiled_files import is_installed, is_library, within
from kernelfleet.kernels.api.compiled_variant import Compiled
from kernelfleet.kernels.errors import InputError
from kernelfleet.kernels.host.cache import exclusive, host_folder
from kernelfleet.workers.model.records import digest

MAX_CHARACTERS = 8 << 20
#: The size limit for the compiled variants of one benchmark file. It applies to their sources, and separately to their
#: libraries.
MAX_COMPILED_BYTES = 32 << 20


def gather(path: Path, variants: Sequence[Variant] = ()) -> dict[str, str]:
    """Return the texts to send for a loaded benchmark file: itself, its local modules, and its variants' sources."""
    folder, paths = path.parent, {path}
    for name, module in list(sys.modules.items()):
        file, top = getattr(module, "__dict__", {}).get("__file__"), name.partition(".")[0]
        if not isinstance(file, str) or not file.endswith(".py"):
            continue
        if Path(file) == folder / f"{top}.py" or Path(file).is_relative_to(folder / top):
            paths.add(Path(file))
    if sum(path.stat().st_size for path in paths) > MAX_CHARACTERS:
        raise InputError(f"{path} and the modules beside it exceed {MAX_CHARACTERS >> 20} MiB; install them instead")
    modules = {path.relative_to(folder).as_posix(): _text(path) for path in sorted(paths)}
    return modules | _compiled_files(path, variants)


def _compiled_files(origin: Path, variants: Sequence[Variant]) -> dict[str, str]:
    """Return the compiled variants' files, encoded for sending.

    A library that is too large is left out, and a host that lacks it skips the variant.
    """
    contents: dict[Path, bytes] = {}
    for variant in variants:
        if isinstance(code := variant.function, Compiled):
            for source in code.sources:
                if source not in code.files and not is_library(source):
                    raise InputError(f"{origin}: the source of {variant.name} is missing: there is no file {source}")
            contents |= {path: data for path, data in code.files.items() if not is_installed(path, origin.parent)}
    to_send = {path: data for path, data in contents.items() if not is_library(path)}
    if sum(map(len, to_send.values())) > MAX_COMPILED_BYTES:
        raise InputError(f"the sources of {origin} exceed {MAX_COMPILED_BYTES >> 20} MiB; build a library of them")
    room = MAX_COMPILED_BYTES
    for path in filter(is_library, contents):
        if len(contents[path]) <= room:
            to_send[path] = contents[path]
            room -= len(contents[path])
    return {
        os.path.relpath(path, origin.parent): base64.b64encode(zlib.compress(data)).decode()
        for path, data in to_send.items()
    }


def locate(origin: str, texts: dict[str, str]) -> Path:
    """Return a path on this host for the benchmark file ``origin``, whose entry in `Plan.files` is ``texts``.

    That is the original path if this host has all those files unchanged, so that data beside them is found. Otherwise
    the files are written to this host's cache, and the copy's path is returned.
    """
    path = Path(origin)
    with suppress(OSError, SyntaxError, UnicodeError):
        if all(_holds(within(path.parent, name), text) for name, text in texts.items()):
            return path
    top = host_folder("files", digest([origin, texts]))
    # The copy has the original's whole path, so that there is room for files above it, such as ../src/kernel.c.
    folder = top / path.parent.relative_to(path.anchor)
    with exclusive(top):
        for name, text in texts.items():
            copy = within(folder, name)
            if not copy.is_relative_to(top):
                raise InputError(f"the plan's file {name} lies outside any folder of {origin}")
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                (top / ".part").write_bytes(_bytes(copy, text))
                (top / ".part").replace(copy)
        folder.mkdir(parents=True, exist_ok=True)
    return folder / path.name


def _holds(path: Path, text: str) -> bool:
    return _text(path) == text if path.suffix == ".py" else path.read_bytes() == _bytes(path, text)


def _bytes(path: Path, text: str) -> bytes:
    """Decode a file's text in the plan back into the file's bytes."""
    if path.suffix != ".py":
        return zlib.decompress(base64.b64decode(text))
    # Write the copy in the encoding that its "coding:" line names, if it has one.
    encoding, _ = tokenize.detect_encoding(iter(text.encode().splitlines(keepends=True)).__next__)
    return text.encode(encoding)


def importing_from(path: Sequence[str], environment: Mapping[str, str]) -> dict[str, str]:
    """Return an environment in which Python imports from these folders first."""
    return {**environment, "PYTHONPATH": os.pathsep.join(filter(None, [*path, environment.get("PYTHONPATH")]))}


def gather_tree(root: Path, files: Mapping[str, dict[str, str]]) -> dict[str, str]:
    """Return the text of every module of a project, except in hidden folders and virtual environments.

    ``files`` is the `Plan.files` of the project's benchmarks, from which their compiled variants' files are added.
    """
    texts, size = {}, 0
    for folder, inner, names in os.walk(root, followlinks=True):
        here = Path(folder)
        inner[:] = [n for n in inner if (n[0] != "." or n == ".typing") and not (here / n / "pyvenv.cfg").exists()]
        for path in (here / name for name in names if name.endswith(".py")):
            if (size := size + path.stat().st_size) > MAX_CHARACTERS:
                raise InputError(
                    f"the modules in {root} exceed {MAX_CHARACTERS >> 20} MiB, too much to send to a cluster"
                )
            with suppress(SyntaxError, UnicodeError):  # Nothing could import it either.
                texts[path.relative_to(root).as_posix()] = _text(path)
    for origin, sent_files in files.items():
        for name, text in sent_files.items():
            if not name.endswith(".py"):
                texts[os.path.relpath(within(Path(origin).parent, name), root)] = text
    return texts


def _text(path: Path) -> str:
    with tokenize.open(path) as file:
        return file.read()
