"""Dispatch among the variants of a user's own benchmark."""

from collections.abc import Iterator, Sequence

from kernelfleet.orchestrator.formats.text import span
from kernelfleet.orchestrator.panels import encodings
from kernelfleet.orchestrator.panels.blocks import Answer, Block, Chart, Command, Notes
from kernelfleet.orchestrator.panels.dispatch_scores import ABOUT_SCORES, MACHINE, case_table, score_table
from kernelfleet.orchestrator.services.policies import score_in_words
from kernelfleet.orchestrator.services.variant_tables import VariantCase, VariantScore

_MOST_CASES = 40


def tables(scores: Sequence[VariantScore], cases: Sequence[VariantCase]) -> Iterator[Block]:
    """Say what a table gains, and show each machine's best choice on each case."""
    by_policy = {(row["machine"], row["policy"]): row for row in scores}
    names = list(dict.fromkeys(row["machine"] for row in scores))
    hardest = min(names, key=lambda name: by_policy[name, "best_single"]["efficiency"])
    fitted, single = by_policy[hardest, "fitted"], by_policy[hardest, "best_single"]
    where = f"{hardest}, where the choice matters most" if len(names) > 1 else hardest
    yield Answer(
        f"On {where}, the fitted table gets {score_in_words(fitted)}. "
        f"The best single choice gets {score_in_words(single)}."
    )
    yield _best_choices(cases, names)
    yield score_table(scores, [MACHINE])
    yield Notes([ABOUT_SCORES])
    rules = [[f"{name}:", *(f"  {rule}" for rule in by_policy[name, "fitted"]["rules"])] for name in names]
    yield Command("\n".join(line for machine_rules in rules for line in machine_rules))
    yield case_table(cases, ("best_single", "fitted"), [MACHINE])


def _best_choices(rows: Sequence[VariantCase], names: Sequence[str]) -> Chart:
    cases = list(dict.fromkeys(row["case"] for row in rows))[:_MOST_CASES]
    cells = [{**row, "time": span(row["best_ns"])} for row in rows if row["case"] in cases]
    colours = encodings.coloured("best", encodings.colours_of(sorted(str(cell["best"]) for cell in cells)))
    colours["color"]["legend"] = None
    layers = [
        {"mark": {"type": "rect", "stroke": "white", "strokeWidth": 0.5}, "encoding": colours},
        {"mark": {"type": "text", "color": "white", "fontWeight": "bold"}, "encoding": {"text": {"field": "best"}}},
    ]
    encoding = {
        "x": encodings.heading_row("machine", names),
        "y": encodings.category("case", cases),
    }
    spec = {"encoding": encoding | encodings.tips("case", "best", "time"), "layer": layers}
    return Chart(cells, spec, 24 * len(cases), caption="The fastest choice on each case.")
