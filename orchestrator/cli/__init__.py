"""The ``kernelfleet`` command. Each command imports what it needs when it runs, so that ``--help`` is quick."""

import atexit
import gc
import re
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Annotated

import typer

from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.orchestrator.cli import (
    benchmarks,
    bisect,
    care,
    ceilings,
    compare,
    copying,
    dashboard,
    dispatch,
    explain,
    export,
    fastest,
    history,
    importing,
    machines,
    measure,
    outliers,
    predict,
    projects,
    regressions,
    report,
    results,
    runs,
    series,
    submit,
    tune,
)
from kernelfleet.orchestrator.cli.output import DISK_ERRORS, discard, let_readers_leave, say

app = typer.Typer(
    help="Measure ML kernels on this host or on every machine of a Ray cluster, and keep the results in SQL.",
    epilog="To start, `kernelfleet run` measures this machine. `kernelfleet COMMAND --help` explains a command. "
    "Exit codes: 0 fine; 1 something is wrong or slower; 2 bad input; 3 incomplete; 4 kernelfleet itself failed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run")(measure.run)
app.command("tune")(tune.tune)
app.command("list")(benchmarks.list_benchmarks)
app.command("detect")(machines.detect)
app.command("results")(results.results)
app.add_typer(runs.app, name="runs")
app.add_typer(machines.app, name="machines")
app.add_typer(series.app, name="series")
app.add_typer(projects.app, name="projects")
app.command("ceilings")(ceilings.ceilings)
app.add_typer(dispatch.app, name="dispatch")
app.command("fastest")(fastest.fastest)
app.command("predict")(predict.predict)
app.command("history")(history.history)
app.command("regressions")(regressions.regressions)
app.command("outliers")(outliers.outliers)
app.command("compare")(compare.compare)
app.command("ab")(compare.ab)
app.command("bisect")(bisect.bisect)
app.command("explain")(explain.explain)
app.command("import")(importing.import_files)
app.command("export")(export.export)
app.command("dashboard")(dashboard.dashboard)
app.command("report")(report.report)
app.command("copy")(copying.copy)
app.command("prune")(care.prune)
app.add_typer(care.cache_app, name="cache")
app.command("submit")(submit.submit)
app.command("jobs")(submit.jobs)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        from kernelfleet.workers.planning.provenance import installed_version

        print(f"kernelfleet {installed_version() or 'from source'}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Take the options that come before a command."""


def guarded(command: Callable[[], object]) -> None:
    """Run a command, and turn its errors into exit codes. Code 1 means a finding, so no crash may exit with it."""

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # Leave a signal ignored if it is, as under nohup.
            signal.signal(number, signal.default_int_handler)
    try:
        command()
    except (InputError, InfrastructureError) as error:
        say(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 4)
    except KeyboardInterrupt:
        sys.exit(130)
    except typer.Exit as done:
        sys.exit(done.exit_code)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in DISK_ERRORS:
            discard(sys.stdout)
            say(f"error: cannot write {error.filename or 'a file'}: {error.strerror}")
        else:
            traceback.print_exc()
        sys.exit(4)


def main() -> None:
    # Collecting garbage during imports, and again at exit, would be a quarter of a query's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    let_readers_leave()
    guarded(_parse_and_run)


def _parse_and_run() -> None:
    # Unquoted, "--db host=h password=x" is several arguments, and the error for the stray one would show it.
    if re.search(r"\0--db[\0=](host|hostaddr|port|dbname|user|password)\0?=", "\0".join(sys.argv), re.IGNORECASE):
        raise InputError("give a PostgreSQL database as postgresql://USER@HOST:PORT/NAME")
    app()
