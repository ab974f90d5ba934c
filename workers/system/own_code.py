"""Make a process run the code in one copy of a project, and not another copy that is installed or on a path."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelfleet.kernels.host.cache import exclusive, host_folder
from kernelfleet.workers.model.records import digest
from kernelfleet.workers.system.user_files import importing_from

#: Python imports a module named ``sitecustomize`` as it starts, after it has applied every editable install.
_HOOK = Path(__file__).with_name("own_code_hook.py")
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
#: The folders in which projects keep their packages.
_PACKAGE_FOLDERS = ("", "src", "lib", "python", "python/src")


def preferring(root: Path, folder: Path, origins: Sequence[str], variables: Mapping[str, str]) -> dict[str, str]:
    """Return an environment in which the files under ``root`` take the place of those in any other copy.

    ``folder`` is the project's own, at or below ``root``. ``origins`` are the work trees that the copies came from.
    """
    moved = {name: _moved(variables[name], root, origins) for name in _SEARCH_PATHS if name in variables}
    homes = [base / inner for base in dict.fromkeys((folder, root)) for inner in _PACKAGE_FOLDERS]
    order = {
        "KERNELFLEET_OWN_ROOT": str(root),
        "KERNELFLEET_OWN_ORIGINS": "\n".join(origins),
        "KERNELFLEET_OWN_HOMES": "\n".join(str(home) for home in homes if home.is_dir()),
    }
    return importing_from([str(_folder_with_hook())], {**variables, **moved, **order})


def _moved(search_path: str, root: Path, origins: Sequence[str]) -> str:
    """Point each entry that lies in a work tree at the same folder under ``root``, if there is one."""

    def moved(entry: Path) -> str | None:
        twins = (root / entry.relative_to(origin) for origin in origins if entry.is_relative_to(origin))
        return next((str(twin) for twin in twins if twin.is_dir()), None)

    entries = search_path.split(os.pathsep)
    return os.pathsep.join((entry.startswith("/") and moved(Path(entry).resolve())) or entry for entry in entries)


def _folder_with_hook() -> Path:
    text = _HOOK.read_text()
    folder = host_folder("hooks", digest(text))
    with exclusive(folder):
        if not (folder / "sitecustomize.py").exists():
            (folder / "new").write_text(text)
            (folder / "new").replace(folder / "sitecustomize.py")
    return folder
