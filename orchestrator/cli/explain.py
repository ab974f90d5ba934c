"""``explain``: a variant's machine code."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from kernelfleet.orchestrator.cli.options import Db, Format, Project, Shown
from kernelfleet.orchestrator.cli.output import show
from kernelfleet.orchestrator.panels.blocks import Block, Line, table

if TYPE_CHECKING:
    from kernelfleet.orchestrator.services.explain import CodeExplanation, ExplainRow


def explain(
    wanted: Annotated[str, Argument(metavar="ID", help="A variant of one case, such as 'dot[n=4096]/simd'.")],
    files: Annotated[
        list[str] | None,
        Argument(metavar="FILE", help="The benchmark's file. Default: the one it was last run from."),
    ] = None,
    against: Annotated[str | None, Option(metavar="REF", help="Show what differs from this commit or folder.")] = None,
    everything: Annotated[bool, Option("--all", help="Show all the code, and not only the hot loop.")] = False,
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Show a variant's machine code and its hot loop.

    It works for numba and compiled variants, as they are built for this host.
    """
    from kernelfleet.orchestrator.services.explain import explain

    found = explain(db, wanted, files or [], against)
    show(found.rows, shown, lambda: _draw(found, everything))


def _draw(found: "CodeExplanation", everything: bool) -> Iterator[Block]:
    current = found.rows[-1]
    if len(found.rows) > 1:
        lines = found.code_diff if everything else found.hot_loop_diff or found.code_diff
        if not (everything or found.hot_loop_diff) and lines:
            lines = ["The hot loop is the same. The rest differs:", *lines]
    elif everything or not current["hot_loop"]:
        lines = current["code"]
    else:
        lines = [f"the hot loop of {current['function']}:", *current["hot_loop"]]
    yield from map(Line, lines or ["The machine code is the same."])
    yield Line()
    yield Line(current["id"])
    numbers = ("instructions", "in the hot loop", "stack spills")
    yield table(map(_cells, found.rows), "code of", *numbers, "widest vector register", numbers=numbers)


def _cells(row: "ExplainRow") -> list[str]:
    register = "none"
    if row["widest_register"]:
        use = f"{row['vector_bits']} bits" if row["is_vectorised"] else "but no vector arithmetic"
        register = f"{row['widest_register']}, {use}"
    loop = str(row["hot_loop_instructions"] or "no loop")
    side = "the work tree" if row["side"] == "." else row["side"]
    return [side, str(row["instructions"]), loop, str(row["stack_spills"]), register]
