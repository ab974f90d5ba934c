"""What machine code does a variant compile to on this host, and how does that differ at another commit?"""

import difflib
import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.services.database import connect
from kernelfleet.orchestrator.store import run_lists, runs
from kernelfleet.workers.explaining.summary import Summary
from kernelfleet.workers.measuring.watch import SETUP_SECONDS
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.project import PROJECT_FILE
from kernelfleet.workers.planning import isolation
from kernelfleet.workers.planning.ab_plan import usual_files
from kernelfleet.workers.planning.ab_sides import Side, import_path, sides_of
from kernelfleet.workers.planning.project_file import is_project_file, read_project_file
from kernelfleet.workers.planning.selection import FULL, is_file
from kernelfleet.workers.system import user_files

#: The import that gives the child process its function.
_DEFINITION = "from kernelfleet.workers.explaining.machine_code import answer"
_HERE = "."


class ExplainRow(Summary):
    id: str
    #: The git ref or folder that was compiled. The work tree is ".".
    side: str


@dataclass(frozen=True)
class CodeExplanation:
    #: The other commit's row, if there is one, and then the work tree's.
    rows: list[ExplainRow]
    #: Unified diffs from the other commit to the work tree.
    hot_loop_diff: list[str]
    code_diff: list[str]


def explain(where: str | None, wanted: str, files: Sequence[str], against: str | None) -> CodeExplanation:
    """Compile the variant whose id matches ``wanted``, in the work tree and in the git ref or folder ``against``.

    With no ``files``, `_likely_targets` chooses where to look for the variant, with the help of the database at
    ``where``.
    """
    targets = _with_projects_files(files or _likely_targets(where, wanted))
    with tempfile.TemporaryDirectory(prefix="kf-") as scratch:
        sides = sides_of([against, _HERE] if against else [_HERE], Path(scratch))
        rows = [_compile_on(side, targets, wanted) for side in sides]

    def diff(old: list[str], new: list[str]) -> list[str]:
        return list(difflib.unified_diff(old, new, str(against), "the work tree", lineterm=""))

    old, new = rows[0], rows[-1]
    return CodeExplanation(rows, diff(old["hot_loop"], new["hot_loop"]), diff(old["code"], new["code"]))


def _compile_on(side: Side, targets: Sequence[str], wanted: str) -> ExplainRow:
    environment = user_files.importing_from(import_path(side.root, side.folder), os.environ)
    names = [os.path.relpath(target) if is_file(target) else target for target in targets]
    if side.title != _HERE and not all((side.folder / name).resolve().is_relative_to(side.root) for name in names):
        raise InputError(f"{', '.join(names)} must be inside {side.title}, or it would be the same on both sides")
    settings = Settings(timeout=SETUP_SECONDS)
    try:
        row: ExplainRow = isolation.ask(_DEFINITION, [names, wanted], wanted, settings, side.folder, environment)
    except InputError as error:
        raise InputError(str(error) if side.title == _HERE else f"{side.title}: {error}") from None
    row["side"] = side.title
    return row


def _likely_targets(where: str | None, wanted: str) -> list[str]:
    """Return the file that the benchmark was last measured from, or else this folder's files and the suites."""
    benchmark = re.split(r"[\[/]", wanted)[0]
    with suppress(InputError), connect(where) as database:
        for run_id in run_lists.runs_that_timed(database, benchmark, None):
            run = runs.find_run(database, run_id)
            for task in () if run.is_imported else run.plan.tasks:
                if task.benchmark == benchmark and is_file(task.origin) and Path(task.origin).is_file():
                    return [task.origin]
    return [*([PROJECT_FILE] if Path(PROJECT_FILE).is_file() else usual_files(Path.cwd())), FULL]


def _with_projects_files(targets: Sequence[str]) -> list[str]:
    """Replace a project's file with the benchmark files that it lists."""
    found = []
    for target in targets:
        if is_project_file(target):
            found += [str(Path(target).parent / name) for name in read_project_file(Path(target)).benchmarks]
        else:
            found.append(target)
    return found
