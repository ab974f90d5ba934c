"""Makes a project's own Python import from one copy of the project. `own_code` installs it as ``sitecustomize``.

It runs as each Python starts, even one that is being timed, so it imports nothing that Python has not loaded already.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

_STANDARD_LIBRARY = os.path.dirname(os.__file__)


class OwnCodeFinder:
    """An import finder that asks the others, and corrects an answer that lies in another copy of the project.

    It does not simply put the project first on the path, because a build may install the project within the copy, and
    that version has the compiled parts.
    """

    def __init__(self, root: str, origins: list[str], homes: list[str]) -> None:
        self._root, self._origins, self._homes = os.path.realpath(root), origins, homes
        self._names = {name.partition(".")[0] for home in homes for name in os.listdir(home)}
        self._corrected: set[str] = set()

    def moved(self, path: str) -> str | None:
        """Return the place in this copy that matches a path in a work tree, if this copy has it."""
        path = os.path.realpath(path)
        for origin in self._origins if not _is_within(path, self._root) else ():
            twin = os.path.normpath(os.path.join(self._root, os.path.relpath(path, origin)))
            if _is_within(path, origin) and os.path.exists(twin):
                return twin
        return None

    def find_spec(self, name: str, path: list[str] | None = None, target: object = None) -> ModuleSpec | None:
        if path is not None:
            return self._part_of_own(name, path) if name.partition(".")[0] in self._corrected else None
        found = self._ask_the_others(name)
        file = found.origin if found and found.has_location else None
        if found and not file:
            return found  # It is built in, or is a namespace, whose folders come from sys.path.
        homes = self._homes if name in self._names else []
        if file and file.startswith(tuple(self._origins)):  # Only an editable install's own finder leads here.
            beside = os.path.dirname(file)
            twin = self.moved(os.path.dirname(beside) if found and found.submodule_search_locations else beside)
            homes = [twin, *homes] if twin else homes
        if not homes or (file and self._needs_no_correction(file)):
            return found
        own = PathFinder.find_spec(name, homes)
        if own is None or not own.has_location:
            return found
        self._corrected.add(name)
        return own

    def _ask_the_others(self, name: str) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]  # type: ignore[arg-type]
        answers = (finder.find_spec(name, None) for finder in later if hasattr(finder, "find_spec"))
        return next(filter(None, answers), None)

    def _needs_no_correction(self, file: str) -> bool:
        is_standard = _is_within(file, _STANDARD_LIBRARY) and "-packages" not in file
        return is_standard or _is_within(os.path.realpath(file), self._root)

    def _part_of_own(self, name: str, path: list[str]) -> ModuleSpec | None:
        """Find a corrected package's module in this copy alone. An editable install would offer the work tree's."""
        own = PathFinder.find_spec(name, path)
        if own is None and any(getattr(finder, "find_spec", _nothing)(name, path) for finder in self._editable()):
            raise ImportError(f"{name} is only in the installed copy; make it with `build` in kernelfleet.toml")
        return own

    def _editable(self) -> list[object]:
        """Return the finders that come before Python's own search of a package's folders."""
        finders: list[object] = list(sys.meta_path)
        return finders[finders.index(self) + 1 : finders.index(PathFinder)]


def _nothing(name: str, path: list[str]) -> None:
    return None


def _is_within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(os.path.join(folder, ""))


def _install() -> None:
    [root], origins, homes = (
        os.environ[f"KERNELFLEET_OWN_{name}"].splitlines() for name in ("ROOT", "ORIGINS", "HOMES")
    )
    finder = OwnCodeFinder(root, origins, homes)
    here = os.path.dirname(__file__)
    sys.path[:] = [finder.moved(entry) or entry for entry in sys.path if entry != here]
    sys.meta_path.insert(0, finder)  # type: ignore[arg-type]
    hidden = PathFinder.find_spec("sitecustomize", sys.path)
    if hidden and hidden.loader:  # The host's own, which this module hides.
        module = type(sys)("sitecustomize")
        module.__file__ = hidden.origin
        hidden.loader.exec_module(module)


if __name__ == "sitecustomize":
    _install()
