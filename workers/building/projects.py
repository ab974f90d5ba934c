"""Unpack a project's files (its *tree*) on this host, and run its ``build`` command.

A build is cached, and reused for the same files, CPU model and compilers.
"""

import os
import shutil
import sys
import tarfile
import time
from collections.abc import Generator, Sequence
from contextlib import suppress
from pathlib import Path

from kernelfleet.kernels.host.cache import host_folder
from kernelfleet.workers.model.project import Project
from kernelfleet.workers.model.records import Hardware, digest
from kernelfleet.workers.system.process import run_command
from kernelfleet.workers.system.trees import archive_path

BUILD_TIMEOUT_SECONDS = 3 * 3600.0
_TOOLCHAIN_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "RUSTFLAGS")
#: A build or an archive is deleted when it has not been used for this long, or this many newer ones exist.
_KEEP_DAYS, _MOST_KEPT = 14, 64


class BuildFailed(Exception):
    """A project could not be built. The message includes the end of the build's log."""


def build_folder(project: Project, hardware: Hardware) -> Path:
    """Return where a project's tree is built. Another compiler, or an upgraded one, gets another folder."""
    variables = [os.environ.get(name) for name in _TOOLCHAIN_VARIABLES]
    compilers = [shutil.which(name) for name in (variables[0] or "cc", variables[1] or "c++")]
    toolchain = [sys.executable, variables, [Path(path).stat().st_mtime for path in compilers if path]]
    machine = [hardware.architecture, hardware.cpu, hardware.cpu_signature]
    return host_folder("projects") / digest([project["tree"], project["folder"], project["build"], machine, toolchain])


def build(project: Project, hardware: Hardware, cpus: Sequence[int]) -> Generator[None, None, Path]:
    """Return the root of the built tree, or raise `BuildFailed`. Call it under the host's lock."""
    home = build_folder(project, hardware)
    root = home / "tree"
    finished = home / "finished"
    if not finished.exists():
        _unpack(project["tree"], root)
        if project["build"]:
            # The Python that a build calls should be the one that will import what it builds.
            path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
            variables = {"CMAKE_BUILD_PARALLEL_LEVEL": str(len(cpus)), **os.environ, "PATH": path}
            arguments = ["/bin/sh", "-ec", project["build"]]
            ended = yield from run_command(arguments, root / project["folder"], variables, cpus, BUILD_TIMEOUT_SECONDS)
            if ended.failure:
                raise BuildFailed(ended.reason("the build"))
        _prune_cache()
    finished.touch()
    home.touch()
    return root


def _unpack(tree: str, root: Path) -> None:
    if not archive_path(tree).exists():
        raise BuildFailed("the files that this run was started with are no longer in the cache; start a new run")
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir(parents=True)
    with tarfile.open(archive_path(tree)) as archive:
        archive.extractall(root, filter="tar")


def _prune_cache() -> None:
    for kind in ("projects", "trees"):
        with suppress(FileNotFoundError):
            entries = sorted(host_folder(kind).iterdir(), key=lambda path: -path.stat().st_mtime)
            for newer_count, path in enumerate(entries):
                if newer_count >= _MOST_KEPT or path.stat().st_mtime < time.time() - _KEEP_DAYS * 86_400:
                    if path.is_dir():
                        shutil.rmtree(path)
                    else:
                        path.unlink()
