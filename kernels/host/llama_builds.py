"""Find the libraries of the llama.cpp and ik_llama.cpp builds that two variables name. Nothing is loaded here."""

import hashlib
import os
import re
from pathlib import Path

from kernelfleet.kernels.errors import Unavailable

GGML, IK = "KERNELFLEET_GGML", "KERNELFLEET_IK"
#: Where the libraries lie below an installation's prefix, a build's folder or a checkout.
_SUBFOLDERS = ("", "bin", "lib", "lib64", "build/bin", "ggml/src", "build/ggml/src")


def libraries_in(folder: Path, name: str) -> list[Path]:
    """Return the files of one library, the plainest name first. ``name`` may be a pattern."""
    return sorted([*folder.glob(f"lib{name}.so*"), *folder.glob(f"lib{name}.*dylib")], key=lambda path: len(path.name))


def ggml_folder() -> Path:
    """Return the folder of ggml's libraries, or raise Unavailable with the reason."""
    if not (named := os.environ.get(GGML)):
        raise Unavailable(f"set {GGML} to the folder of a llama.cpp build's libraries, such as build/bin")
    for folder in (Path(named).expanduser().resolve() / name for name in _SUBFOLDERS):
        if libraries_in(folder, "ggml") and libraries_in(folder, "ggml-base"):
            return folder
    raise Unavailable(
        f"{GGML} is {named}, which has no libggml and libggml-base; build llama.cpp with shared libraries"
    )


def ik_library() -> Path:
    """Return ik_llama.cpp's ggml, or raise Unavailable with the reason."""
    if not (named := os.environ.get(IK)):
        raise Unavailable(f"set {IK} to the libggml of an ik_llama.cpp build, or to its folder")
    path = Path(named).expanduser().resolve()
    for library in (
        [path] if path.is_file() else (one for name in _SUBFOLDERS for one in libraries_in(path / name, "ggml"))
    ):
        return library
    raise Unavailable(f"{IK} is {named}, which has no libggml")


def ik_build() -> str | None:
    """Return a hash of ik_llama.cpp's code, since it has no version."""
    try:
        return hashlib.sha256(ik_library().read_bytes()).hexdigest()[:8]
    except (Unavailable, OSError):
        return None


def ggml_build() -> str | None:
    """Return ggml's version and a hash of its code for the CPU, which tells two builds of one version apart."""
    try:
        folder, code = ggml_folder(), hashlib.sha256()
        files = {path.resolve() for name in ("base", "cpu*", "blas") for path in libraries_in(folder, f"ggml-{name}")}
        for path in sorted(files):
            code.update(path.read_bytes())
    except (Unavailable, OSError):
        return None
    version = re.search(r"\d+(\.\d+)+", libraries_in(folder, "ggml-base")[0].resolve().name)
    return f"{version[0] if version else 'unnumbered'}+{code.hexdigest()[:8]}"
