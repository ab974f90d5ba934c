"""Pack a project's files into the cache (see `archives`), to send to every host that builds it.

A project's files are called its *tree*, and the hash is the tree's *digest*.
"""

import hashlib
import io
import json
import os
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from kernelfleet.kernels.errors import InputError
from kernelfleet.kernels.host.cache import exclusive, host_folder
from kernelfleet.workers.system import archives
from kernelfleet.workers.system.archives import LargeFile, archive_path
from kernelfleet.workers.system.cache_limit import hold
from kernelfleet.workers.system.git import run_git
from kernelfleet.workers.system.versions import Version, make_index, of_work_tree

MOST_BYTES, MOST_FILES = 400 << 20, 200_000
#: A folder that holds one of these files is a build's output. It is not sent, because it holds absolute paths.
_OUTPUT_MARKS = ("CMakeCache.txt", "pyvenv.cfg")


def root_of(folder: Path) -> Path:
    """Return the top of the git work tree that a folder belongs to, or else the folder itself."""
    top = _git(folder, "rev-parse", "--show-toplevel")
    if top is None or _git(folder, "check-ignore", "--quiet", ".") is not None:
        return folder
    return Path(top.strip("\n"))


@dataclass(frozen=True)
class Tree:
    digest: str
    #: The links that lead out of the project, with their targets. What is there is not sent.
    outward_links: dict[Path, Path]


def pack(root: Path, origin: Path | None = None, versions: Mapping[Path, Version] | None = None) -> Tree:
    """Put the files under a folder, as git sees them, into this host's cache.

    If the folder is a commit's files, ``origin`` is the work tree in which they would lie, and ``versions`` gives that
    commit and those of its submodules, by their paths.
    """
    try:
        return _pack(root, origin or root, dict(versions or {}))
    except PermissionError as error:
        raise InputError(
            f"cannot read {error.filename}: {error.strerror}; if the project does not need it, list it in .gitignore"
        ) from None


def _pack(root: Path, origin: Path, versions: dict[Path, Version]) -> Tree:
    paths, size = [], 0
    for path in _files(root, Path(), versions):
        paths.append(path)
        size += (root / path).lstat().st_size
        if size > MOST_BYTES or len(paths) > MOST_FILES:
            raise InputError(
                f"{root} holds more than {MOST_BYTES >> 20} MiB or {MOST_FILES:,} files, too much to send to a host; "
                "list outputs in .gitignore, and name a large input by its absolute path on the hosts"
            )
    paths.sort()
    links = {path: _target(root, path, origin) for path in paths if (root / path).is_symlink()}
    digest = hashlib.sha256()
    for path in paths:
        digest.update(os.fsencode(path) + b"\0" + _content_hash(root / path, links.get(path)))
    for path, version in sorted(versions.items()):
        digest.update(os.fsencode(f"{path}\0{version.commit}\0{version.tags()}"))
    name = digest.hexdigest()[:24]
    with exclusive(host_folder("trees")):
        if not archives.is_complete(name):
            _write(archive_path(name), root, paths, links, versions)
        hold(archive_path(name))
    return Tree(name, {path: target for path, target in links.items() if target.is_absolute()})


def _target(root: Path, link: Path, origin: Path) -> Path:
    """Return where a link must point in a copy: within the copy if it stays in the project, or else by a full path."""
    place = (origin / link).parent
    target = Path(os.path.normpath(place / (root / link).readlink()))
    for form in (target, Path(os.path.realpath(target))):
        if form.is_relative_to(origin):
            return Path(os.path.relpath(form, place))
    return target


def _write(
    file: Path, root: Path, paths: list[Path], links: Mapping[Path, Path], versions: Mapping[Path, Version]
) -> None:
    def portable(member: tarfile.TarInfo) -> tarfile.TarInfo:
        # A host that unpacks it as root would otherwise give the files to whichever user has this one's number.
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        member.mode = 0o755 if member.mode & 0o100 else 0o644
        if member.issym():
            member.linkname = str(links[Path(member.name)])
        return member

    is_large = (path for path in paths if path not in links and (root / path).stat().st_size >= archives.LARGE_BYTES)
    large = {
        path: LargeFile(str(path), archives.large_name(root / path), (root / path).stat().st_mtime)
        for path in is_large
        if path.suffix != ".toml"
    }
    for path, stored in large.items():
        archives.store(stored.name, root / path)
    listed, head = json.dumps(list(large.values())).encode(), tarfile.TarInfo(archives.LIST_NAME)
    head.size = len(listed)
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        Path(scratch, "empty").mkdir()
        with tarfile.open(Path(scratch, "new"), "w:gz", compresslevel=1) as archive:
            archive.addfile(head, io.BytesIO(listed))
            for path in (path for path in paths if path not in large):
                archive.add(root / path, str(path), recursive=False, filter=portable)
            for path, version in versions.items():
                with version.git_folder() as folder:
                    archive.add(folder, str(path / ".git"), filter=portable)
                for inner in version.submodules():  # To git, one that is not checked out is an empty folder.
                    archive.add(Path(scratch, "empty"), str(path / inner), filter=portable)
        Path(scratch, "new").replace(file)


def unpack(digest: str, root: Path) -> None:
    """Write a tree's files into the empty folder ``root``."""
    with tarfile.open(archive_path(digest)) as archive:
        # `pack` made it, and its links may lead anywhere. Python before 3.11.4 has no filters, and ignores this.
        archive.extraction_filter = lambda member, _: member
        archive.extractall(root, (member for member in archive if member.name != archives.LIST_NAME))
        repositories = [Path(name).parent for name in archive.getnames() if Path(name).name == ".git"]
    archives.copy_large_files(digest, root)
    for path in sorted(repositories, reverse=True):
        make_index(root / path)


def _content_hash(path: Path, target: Path | None) -> bytes:
    if target:
        return b"link" + hashlib.sha256(os.fsencode(target)).digest()
    with path.open("rb") as file:
        return (b"exec" if os.access(path, os.X_OK) else b"file") + hashlib.file_digest(file, "sha256").digest()


def _files(top: Path, inner: Path, versions: dict[Path, Version]) -> Iterator[Path]:
    """Yield the tracked files, those of submodules, and the untracked ones that are neither ignored nor outputs.

    They are those under ``top / inner``, relative to ``top``. Each repository that is met is added to ``versions``.
    """
    root = top / inner
    if root_of(root) == root and not (root / ".git").exists():
        yield from (inner / path for path in _without_outputs(root, _walk(root)))
        return
    tracked, untracked = _listed(root, "--cached"), _listed(root, "--others", "--exclude-standard")
    if (root / ".git").exists() and (version := of_work_tree(root)):
        versions[inner] = version
    for path in dict.fromkeys((*tracked, *_without_outputs(root, untracked))):
        if (root / path / ".git").exists() and not (root / path).is_symlink():
            yield from _files(top, inner / path, versions)
        elif (root / path).is_symlink() or (root / path).is_file():
            yield inner / path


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
