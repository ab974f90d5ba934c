"""llama-bench's Markdown, which is its default output. It has only a mean rate, and no model file, host or date."""

import re
from collections.abc import Iterator
from dataclasses import replace

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats import foreign
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Item
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.programs import llama_bench
from kernelfleet.workers.programs.reading import names, timing
from kernelfleet.workers.programs.reading.json_output import JsonObject
from kernelfleet.workers.programs.reading.problems import DATA_ERRORS, left_out

NAME = "llama-bench Markdown"
_HEADER = re.compile(r"^[ \t>]*\|? *model *\|.*\| *t/s *\|?[ \t]*$", re.MULTILINE | re.IGNORECASE)
_RULE = re.compile(r"[-:| \t>]*")
_BUILD = re.compile(r"^[ \t>]*build: (\w+) \(\d+\)", re.MULTILINE)
_TEST = re.compile(r"(?:pp ?(\d+))?\+?(?:tg ?(\d+))?(?: @ d(\d+))?")
#: A Windows console garbles the sign between the mean and its deviation.
_RATE = re.compile(r"(\d+(?:[.,]\d\d?)?)(?: *[^\w.,\s][^\d\s]* *(\d+(?:[.,]\d\d?)?)| +\D+ +(\d+(?:[.,]\d\d?)?))?")
#: The JSON's name for each column that has a shorter one.
_FIELDS = {
    "model": "model_type",
    "backend": "backends",
    "threads": "n_threads",
    "ngl": "n_gpu_layers",
    "sm": "split_mode",
    "nkvo": "no_kv_offload",
    "fa": "flash_attn",
    "mmap": "use_mmap",
    "lm": "load_mode",
    "embd": "embeddings",
    "nopo": "no_op_offload",
    "noh": "no_host",
    "dev": "devices",
    "ts": "tensor_split",
    "ot": "tensor_buft_overrides",
    "fitt": "fit_target",
    "fitc": "fit_min_ctx",
}
#: The tool repeats a test this often, unless it is told otherwise.
_USUAL_REPETITIONS = 5


def recognises(source: Source) -> bool:
    return _HEADER.search(_as_printed(source)) is not None


def _as_printed(source: Source) -> str:
    """A table that was copied from a web page or a chat has no-break spaces."""
    return source.text.replace("\N{NO-BREAK SPACE}", " ")


def read(source: Source) -> Iterator[Item]:
    """Yield a run for each table."""
    machine, started_at = foreign.machine_of(source, None, foreign.hardware_of(source)), source.timestamp(None)
    whole = _as_printed(source)
    headers = list(_HEADER.finditer(whole))
    first_line, counted_to = 1, 0
    for header, following in zip(headers, [*headers[1:], None], strict=True):
        first_line += whole.count("\n", counted_to, counted_to := header.start())
        text = whole[header.start() : following.start() if following else None]
        columns, results = [name.lower() for name in _cells(header[0])], []
        for number, line in enumerate(text.split("\n")[1:], start=first_line + 1):
            # A log line may have a bar or two in it.
            if line.count("|") > 2 and not _RULE.fullmatch(line):
                try:
                    results.append(_result(columns, _cells(line), machine.name, started_at))
                except DATA_ERRORS as error:
                    yield left_out(f"line {number}", error)
        results, build = timing.numbered(results), _BUILD.search(text)
        uid = foreign.uid_from_times(NAME, source.options.time, results)
        commit = build[1] if build and build[1] != "unknown" else None
        yield from foreign.items_of(foreign.run_of(source, uid, started_at, commit=commit), machine, results)


def _cells(line: str) -> list[str]:
    return [cell.strip().strip("*`") for cell in line.strip(" \t>").removeprefix("|").removesuffix("|").split("|")]


def _result(columns: list[str], cells: list[str], machine: str, at: str) -> Result:
    if len(cells) != len(columns):
        raise InputError(f"it has {len(cells)} cells, and the header has {len(columns)}")
    row = dict(zip(columns, cells, strict=True))
    test, rate = _TEST.fullmatch(row["test"]), _RATE.fullmatch(row["t/s"])
    if not (test and (test[1] or test[2])):
        raise InputError(f"the test {row['test'][:60]!r} is not one such as pp512 or tg128")
    if not rate:
        raise InputError(f"the rate {row['t/s'][:60]!r} is not one such as 32.00 ± 0.20")
    prompt, generated, depth = (int(number or 0) for number in test.groups())
    mean, deviation = (float(number.replace(",", ".")) for number in (rate[1], rate[2] or rate[3] or "0"))
    fields: JsonObject = {
        _FIELDS.get(name, name): cell if name in ("model", "ts") else names.number_or_text(cell)
        for name, cell in row.items()
        if name not in ("test", "t/s", "params")
    }
    # A setting at its default has no column. The reader of the JSON tells a release's age by n_ubatch.
    fields = {"n_ubatch": 512, "n_prompt": prompt, "n_gen": generated, "n_depth": depth} | fields
    time = timing.optional_ns((prompt + generated) / mean, timing.SECOND) if mean else None
    result = llama_bench.result_of(fields | {"avg_ns": time}, machine, at)
    return replace(result, **timing.from_summary(time, time * deviation / mean, _USUAL_REPETITIONS)) if time else result
