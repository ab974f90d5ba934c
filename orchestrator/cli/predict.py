"""``predict``: a model's tokens per second on every machine."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from kernelfleet.orchestrator.cli.options import ByValue, Cpu, Db, Format, Gpu, Known, MaxPrice, Project, Shown
from kernelfleet.orchestrator.cli.output import say, show
from kernelfleet.orchestrator.cli.tally import counting_results
from kernelfleet.orchestrator.model.outcome import INCOMPLETE
from kernelfleet.orchestrator.model.scope import Scope


def predict(
    models: Annotated[
        list[Path], Argument(metavar="MODEL.gguf...", help="The models, or a folder of them. Only headers are read.")
    ],
    prompt: Annotated[int, Option(min=0, metavar="N", help="The tokens of the prompt test, or 0 for none.")] = 512,
    generate: Annotated[
        int, Option(min=0, metavar="N", help="The tokens of the generation test, or 0 for none.")
    ] = 128,
    depth: Annotated[int, Option(min=0, metavar="N", help="The tokens that are already in the context.")] = 0,
    threads: Annotated[int | None, Option(min=1, metavar="N", help="Default: each machine's best count.")] = None,
    machine: Annotated[
        list[str] | None, Option(metavar="MATCH", help="Only this machine, or a pattern. Repeatable.")
    ] = None,
    ops: Annotated[bool, Option("--ops", help="Say where the time goes, and what faster kernels would gain.")] = False,
    known: Known = None,
    top: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Show each test's first N rows. Default: 10, or all in JSON and CSV."),
    ] = None,
    by_value: ByValue = False,
    cpu: Cpu = None,
    gpu: Gpu = None,
    max_price: MaxPrice = None,
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Predict a model's tokens per second on every machine.

    A prediction is for llama.cpp. It rests on the machine's results of `kernelfleet run llm`, or else on its
    llama-bench results for the --known models. The exit code is 3 if nothing can be predicted.
    """
    from kernelfleet.kernels.models.model import read_models
    from kernelfleet.kernels.models.steps import token_tests
    from kernelfleet.orchestrator.model.predictions import ModelQuestion
    from kernelfleet.orchestrator.panels import models as panels
    from kernelfleet.orchestrator.services import predicting
    from kernelfleet.orchestrator.services.database import connect
    from kernelfleet.orchestrator.services.entrants import MachineFilter

    tests = token_tests(prompt, generate, depth)
    question = ModelQuestion(read_models(models), tests, read_models(known or []), threads, ops)
    with connect(db) as database, counting_results(database):
        found = predicting.predict(database, question, Scope(machine or []), MachineFilter(cpu, gpu, max_price))
    rows = [] if shown is Format.table else found.rows(top, by_value)
    show(rows, shown, lambda: panels.answers(found, top or panels.TOP, by_value))
    for note in [] if shown is Format.table else found.notes:
        say(note)
    if not any(row.tokens_per_s for row in found.every):
        raise Exit(INCOMPLETE)
