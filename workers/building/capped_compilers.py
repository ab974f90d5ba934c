"""Make a project's own build treat an ISA cap as the host's CPU, as the build of a compiled variant does.

Setting ``CFLAGS`` would not do. A project's own ``-march=native`` comes after it, and a Makefile that gives ``CFLAGS``
a default would lose its optimisation. So scripts take the compilers' places on the ``PATH``.
"""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

_COMPILER = re.compile(r"(\w+-\w+-\w+-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+|gfortran|icx|icpx)(-[\d.]+)?")
#: It restores the ``PATH``, since ccache looks there for the real compiler.
_SCRIPT = """#!/bin/sh
for word; do
    shift
    case $word in -march=native | -mcpu=native) word=-march={cpu} ;; esac
    set -- "$@" "$word"
done
PATH={path} exec {compiler} "$@"
"""


def with_capped_compilers(variables: Mapping[str, str], cap_cpu: str, folder: Path) -> dict[str, str]:
    """Return an environment in which ``-march=native`` means ``cap_cpu``. The scripts are written to ``folder``."""
    folder.mkdir()
    path = variables["PATH"]

    def stand_in(compiler: Path, name: str) -> str:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(
            _SCRIPT.format(cpu=cap_cpu, path=shlex.quote(path), compiler=shlex.quote(str(compiler)))
        )
        (folder / name).chmod(0o755)
        return str(folder / name)

    for place in reversed(path.split(os.pathsep)):
        for file in Path(place).glob("*") if os.access(place, os.R_OK) else ():
            if _COMPILER.fullmatch(file.name):
                stand_in(file.absolute(), file.name)
    changed = {"PATH": f"{folder}{os.pathsep}{path}"}
    for name in ("CC", "CXX", "FC"):
        if (compiler := Path(variables.get(name, ""))).is_absolute() and compiler.is_file():
            changed[name] = stand_in(compiler, f"{name}.d/{compiler.name}")
    if "RUSTFLAGS" in variables:
        changed["RUSTFLAGS"] = variables["RUSTFLAGS"].replace("target-cpu=native", f"target-cpu={cap_cpu}")
    return {**variables, **changed}
