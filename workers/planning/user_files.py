"""Users' benchmark files travel with a run as text, so that every host measures the same code."""

import os
import sys
import tokenize
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kernelfleet.kernels import Variant
from kernelfleet.kernels.errors import InputError
from kernelfleet.kernels.hostfiles import exclusive, host_folder
from kernelfleet.workers.model.records import digest

MAX_CHARACTERS = 8 << 20


def gather(path: Path, variants: Sequence[Variant] = ()) -> dict[str, str]:
    """Return the text of a file that has been loaded, and of the modules that were imported from its folder."""
    folder, paths = path.parent, {path}
    for name, module in list(sys.modules.items()):
        file, top = getattr(module, "__dict__", {}).get("__file__"), name.partition(".")[0]
        if not isinstance(file, str) or not file.endswith(".py"):
            continue
        if Path(file) == folder / f"{top}.py" or Path(file).is_relative_to(folder / top):
            paths.add(Path(file))
    if sum(path.stat().st_size for path in paths) > MAX_CHARACTERS:
        raise InputError(f"{path} and the modules beside it exceed {MAX_CHARACTERS >> 20} MiB; install them instead")
    return {path.relative_to(folder).as_posix(): _text(path) for path in sorted(paths)}


def locate(origin: str, texts: dict[str, str]) -> Path:
    """Return the file itself if this host has it unchanged, so that data beside it is found. Otherwise make a copy."""
    path = Path(origin)
    try:
        if all(_text(path.parent / name) == text for name, text in texts.items()):
            return path
    except (OSError, SyntaxError, UnicodeError):
        pass
    folder = host_folder("files", digest(texts))
    with exclusive(folder):
        for name, text in texts.items():
            copy = folder / name
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                # A coding line in the text still holds for the copy.
                encoding, _ = tokenize.detect_encoding(iter(text.encode().splitlines(keepends=True)).__next__)
                copy.with_suffix(".part").write_text(text, encoding)
                copy.with_suffix(".part").replace(copy)
    return folder / path.name


def importing_from(path: Sequence[str], environment: Mapping[str, str]) -> dict[str, str]:
    """Return an environment in which Python imports from these folders first."""
    return {**environment, "PYTHONPATH": os.pathsep.join(filter(None, [*path, environment.get("PYTHONPATH")]))}


def gather_tree(root: Path, files: Mapping[str, dict[str, str]]) -> dict[str, str]:
    """Return the text of every module of a project, except in hidden folders and virtual environments."""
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
    return texts


def _text(path: Path) -> str:
    with tokenize.open(path) as file:
        return file.read()
