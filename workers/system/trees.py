"""Pack a project's files into one archive, named by a hash of its content, to send to every host that builds it.

A project's files are called its *tree*, and the hash is the tree's *digest*.
"""

import hashlib
import os
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kernelfleet.kernels.errors import InputError
from kernelfleet.kernels.host.cache import host_folder
from kernelfleet.workers.system.git import run_git

MOST_BYTES, MOST_FILES = 400 << 20, 200_000
#: A folder that holds one of these files is a build's output. It is not sent, because it holds absolute paths.
_OUTPUT_MARKS = ("CMakeCache.txt", "pyvenv.cfg")


def archive_path(digest: str) -> Path:
    return host_folder("trees") / f"{digest}.tar.gz"


def root_of(folder: Path) -> Path:
    """Return the top of the git work tree that a folder belongs to, or else the folder itself."""
    top = _git(folder, "rev-parse", "--show-toplevel")
    if top is None or _git(folder, "check-ignore", "--quiet", ".") is not None:
        return folder
    return Path(top.strip("\n"))


def pack(root: Path) -> str:
    """Put the files under a folder, as git sees them, into this host's cache. Return the archive's digest."""
    paths, size = [], 0
    for path in _files(root):
        paths.append(path)
        size += (root / path).lstat().st_size
        if size > MOST_BYTES or len(paths) > MOST_FILES:
            raise InputError(
                f"{root} holds more than {MOST_BYTES >> 20} MiB or {MOST_FILES:,} files, too much to send to a host; "
                "list outputs in .gitignore, and name a large input by its absolute path on the hosts"
            )
    paths.sort()
    digest = hashlib.sha256()
    for path in paths:
        digest.update(os.fsencode(path) + b"\0" + _content_hash(root / path))
    name = digest.hexdigest()[:24]
    if archive_path(name).exists():
        archive_path(name).touch()
        return name
    with tempfile.TemporaryDirectory(dir=archive_path(name).parent) as scratch:
        with tarfile.open(Path(scratch, "new"), "w:gz", compresslevel=1) as archive:
            for path in paths:
                archive.add(root / path, str(path), recursive=False)
        Path(scratch, "new").replace(archive_path(name))
    return name


def _content_hash(path: Path) -> bytes:
    if path.is_symlink():
        return b"link" + hashlib.sha256(os.fsencode(path.readlink())).digest()
    with path.open("rb") as file:
        return (b"exec" if os.access(path, os.X_OK) else b"file") + hashlib.file_digest(file, "sha256").digest()


def _files(root: Path) -> Iterator[Path]:
    """Yield the tracked files, those of submodules, and the untracked ones that are neither ignored nor outputs."""
    if root_of(root) == root and not (root / ".git").exists():
        yield from _without_outputs(root, _walk(root))
        return
    tracked, untracked = _listed(root, "--cached"), _listed(root, "--others", "--exclude-standard")
    for path in dict.fromkeys((*tracked, *_without_outputs(root, untracked))):
        if (root / path / ".git").exists() and not (root / path).is_symlink():
            yield from (path / inner for inner in _files(root / path))
        elif (root / path).is_symlink() or (root / path).is_file():
            yield path


def _listed(root: Path, *options: str) -> list[Path]:
    names = _git(root, "ls-files", "-z", *options)
    if names is None:
        raise InputError(f"git cannot list the files of {root}; `git status` there says why")
    return [Path(name) for name in names.split("\0") if name]


def _walk(root: Path) -> list[Path]:
    found: list[Path] = []
    for folder, inner, names in os.walk(root):
        links = [name for name in inner if Path(folder, name).is_symlink()]
        inner[:] = [name for name in inner if name != ".git" and not Path(folder, name, "pyvenv.cfg").exists()]
        paths = (Path(folder, name) for name in (*names, *links))
        found += [path.relative_to(root) for path in paths if path.is_symlink() or path.is_file()]
        if len(found) > 2 * MOST_FILES:
            break
    return found


def _without_outputs(root: Path, paths: list[Path]) -> list[Path]:
    """Drop build folders, caches and kernelfleet's own database, which would change the digest at every run."""
    outputs = {path.parent for path in paths if path.name in _OUTPUT_MARKS} - {Path()}
    return [
        path
        for path in paths
        if outputs.isdisjoint(path.parents) and {"__pycache__", ".pytest_cache"}.isdisjoint(path.parts)
        if not _is_our_database(root / path)
    ]


def _is_our_database(path: Path) -> bool:
    database = Path(str(path).removesuffix("-wal").removesuffix("-shm"))
    if not database.is_file():
        return False
    with database.open("rb") as file:
        head = file.read(16)
        # A new database's tables are still only in its write-ahead log, so any SQLite file with such a log counts too.
        return head == b"SQLite format 3\0" and (
            b"kernelfleet_version" in file.read(1 << 18) or Path(f"{database}-wal").exists()
        )


def _git(folder: Path, *arguments: str) -> str | None:
    try:
        done = run_git("-C", str(folder), *arguments)
    except FileNotFoundError:
        return None
    return None if done.returncode else done.stdout
