"""Unpack a project's files (its *tree*) on this host, and run its ``build`` command.

A build is cached, and reused for the same files, CPU model, ISA cap and compilers.
"""

import json
import os
import shutil
import sys
from collections.abc import Generator, Sequence
from pathlib import Path

from kernelfleet.kernels.host.cache import host_folder
from kernelfleet.workers.building.capped_compilers import with_capped_compilers
from kernelfleet.workers.model.project import Project
from kernelfleet.workers.model.records import Hardware, digest
from kernelfleet.workers.system import archives, cache_limit, trees
from kernelfleet.workers.system.git import outside_other_repositories
from kernelfleet.workers.system.process import run_command

BUILD_TIMEOUT_SECONDS = 3 * 3600.0
_TOOLCHAIN_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "RUSTFLAGS")


class BuildFailed(Exception):
    """A project could not be built. The message includes the end of the build's log."""


def build_folder(project: Project, hardware: Hardware) -> Path:
    """Return where a project's tree is built. Another compiler, or an upgraded one, gets another folder."""
    variables = [os.environ.get(name) for name in _TOOLCHAIN_VARIABLES]
    compilers = [shutil.which(name) for name in (variables[0] or "cc", variables[1] or "c++")]
    python = shutil.which("python3", path=_path_for(project))
    toolchain = [python, variables, [Path(path).stat().st_mtime for path in compilers if path]]
    machine = [hardware.architecture, hardware.cpu, hardware.cpu_signature, hardware.isa]
    return host_folder("projects") / digest([project["tree"], project["folder"], project["build"], machine, toolchain])


def build(
    project: Project, hardware: Hardware, cpus: Sequence[int], cap_cpu: str | None = None
) -> Generator[None, None, Path]:
    """Return the root of the built tree, or raise `BuildFailed`. Call it under the host's lock.

    Under an ISA cap, ``cap_cpu`` is the ``-march`` value that stands for the cap, such as ``x86-64-v3``.
    """
    home = build_folder(project, hardware).resolve()
    root, contents = home / "tree", home / "contents.json"
    home.mkdir(exist_ok=True)
    cache_limit.hold(home)
    if not _is_whole(root, contents):
        if not archives.is_complete(project["tree"]):
            raise BuildFailed("the files that this run was started with are no longer in the cache; start a new run")
        shutil.rmtree(home, ignore_errors=True)
        root.mkdir(parents=True)
        cache_limit.hold(home)
        trees.unpack(project["tree"], root)
        if project["build"]:
            variables = _environment(project, root, hardware, len(cpus), cap_cpu)
            arguments = ["/bin/sh", "-ec", project["build"]]
            ended = yield from run_command(arguments, root / project["folder"], variables, cpus, BUILD_TIMEOUT_SECONDS)
            if ended.failure:
                cache_limit.trim()
                raise BuildFailed(ended.reason("the build"))
        shared = archives.share_large_files(project["tree"], root)
        files = [str(path.relative_to(root)) for path in root.rglob("*")]
        (home / "new").write_text(json.dumps({"files": files, "shared": shared}))
        (home / "new").replace(contents)
        cache_limit.trim()
    return root


def _is_whole(root: Path, contents: Path) -> bool:
    """Say whether a build finished, and still has all its files. A cleaner of temporary files may have taken some."""
    if not contents.exists():
        return False
    listed = json.loads(contents.read_text())
    has_all = all(os.path.lexists(root / name) for name in listed["files"])
    return has_all and all(archives.is_untouched(root / name) for name in listed["shared"])


def _path_for(project: Project) -> str:
    """Return a ``PATH`` on which the first Python is the one that will import what the build makes."""
    folders = [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
    return os.pathsep.join(reversed(folders) if project["has_own_python"] else folders)


def _environment(project: Project, root: Path, hardware: Hardware, cpus: int, cap_cpu: str | None) -> dict[str, str]:
    variables = {"CMAKE_BUILD_PARALLEL_LEVEL": str(cpus), **outside_other_repositories(os.environ, root)}
    variables |= {"PATH": _path_for(project), "KERNELFLEET_ISA": hardware.isa, "KERNELFLEET_MARCH": cap_cpu or "native"}
    return with_capped_compilers(variables, cap_cpu, root.with_name("compilers")) if cap_cpu else variables
