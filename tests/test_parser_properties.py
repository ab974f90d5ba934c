"""Whatever is typed or damaged, a parser reads it or refuses it with a message. The GGUF header has its own test."""

import json
import re
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.commands import ROOT
from support.histories import import_text
from support.tool_output import WRITERS

from kernelfleet.kernels.api.compiled_declaration import check_callable, parse_declaration
from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats import files
from kernelfleet.orchestrator.formats.options import ImportOptions
from kernelfleet.workers.planning.project_file import read_project_file
from kernelfleet.workers.programs import commands


@contextmanager
def read_or_refused():
    started = time.process_time()
    with suppress(InputError):
        yield
    assert time.process_time() - started < 5


def made_of(*pieces, most=12):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


SHELL = made_of(*"'\"\\#;|&$`(){}<>*~= \n\té", "{n}", "{{n}}", "{threads}", "${n}", "<<", "echo", "a=1", "x")


@settings(max_examples=400)
@given(command=SHELL, check=SHELL)
def test_a_command_that_a_project_file_accepts_can_be_started(tmp_path_factory, command, check):
    path = tmp_path_factory.getbasetemp() / "commands.toml"
    lines = [f"command = {json.dumps(command)}", f"check = {json.dumps('true' + check)}", "params = { n = [1] }"]
    path.write_text("\n".join(["[programs.p]", "format = 'time'", *lines]))
    with read_or_refused():
        program = read_project_file(path).programs["p"]
        for text in (program["command"], program["check"]):
            assert commands.with_options(commands.arguments_of(text, {"n": "a 'b", "threads": 1}), ["-x"])[-1] == "-x"


@given(value=SHELL, template=st.sampled_from(["{n}", '"{n}"', "'{n}'", "{n} | cat", '"{n}" # {n}', "{n};"]))
def test_a_value_stays_one_argument(value, template):
    arguments = commands.arguments_of(f"printf '[%s]' {template}", {"n": value})
    assert subprocess.check_output(arguments, text=True) == f"[{value}]"


C_WORDS = made_of(
    *"*()[],<>&:;.{}=\"'#\\/ ",
    *(
        f"{word} "
        for word in [
            "void",
            "int",
            "unsigned",
            "long",
            "float",
            "const",
            "struct",
            "enum",
            "size_t",
            "API",
            "x",
            "f",
            "3",
            "...",
            "std::size_t",
        ]
    ),
    *("__attribute__((a))", 'extern "C"', "/*", "*/", "é", "typedef ", "_Atomic ", "sizeof", "_Alignas(8) "),
    most=6,
)


@settings(max_examples=600)
@given(parts=st.lists(C_WORDS, min_size=3, max_size=3), place=st.integers(0, 3))
def test_a_declaration_is_read_or_refused(parts, place):
    around = [part if place in (index, 3) else "" for index, part in enumerate(parts)]
    with read_or_refused():
        declaration = parse_declaration("{}void f({}float *x, int n{})".format(*around))
        check_callable(declaration)
        assert declaration.plain_name


RECORDS = [(number, 1000 * (number + 1)) for number in range(3)]
FILES = {tool: write(RECORDS) for tool, write in WRITERS.items()} | {
    "bencher": json.dumps({"zip": {"latency": {"value": 12.5, "lower_value": 11}, "ratio": {"value": 3}}}),
    "prices": "machine,price_per_hour\nbox,$0.42\nother,1.5\n",
    "llama markdown": (
        "| model | size | params | backend | threads | test | t/s |\n| --- | ---: | ---: | --- | ---: | ---: | ---: |\n"
        "| llama 1B Q4_0 | 606.53 MiB | 1.10 B | CPU | 8 | tg128 | 41.20 ± 0.31 |\n\nbuild: ab123456 (6000)\n"
    ),
    "our own": (ROOT / "tests/formats/results-3-worker.jsonl").read_text(),
}
TOKEN = re.compile(r'"[^"\n]*"|[\w.+-]+|\W')
ODD = [
    "",
    "null",
    "true",
    "[]",
    "{}",
    "[[1]]",
    '""',
    '"x"',
    "0",
    "-1",
    "1e999",
    "NaN",
    "9" * 30,
    '"\\u0000"',
    "\n",
    '"',
]


@pytest.mark.parametrize("tool", FILES)
@settings(max_examples=100)
@given(edits=st.lists(st.tuples(st.integers(0, 9999), st.sampled_from(ODD)), min_size=1, max_size=3))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, tool, edits):
    tokens, folder = TOKEN.findall(FILES[tool]), tmp_path_factory.getbasetemp()
    places = [place for place, token in enumerate(tokens) if token not in " :,"]
    for place, new in edits:
        tokens[places[place % len(places)]] = new
    (folder / "damaged").write_text("".join(tokens))
    with read_or_refused():
        assert list(files.read(folder / "damaged", ImportOptions())[1])
        if edits[0][0] % 8 == 1:  # Storing takes far longer than reading.
            import_text(folder / "damaged.db", "".join(tokens))


@pytest.mark.parametrize("tool", FILES)
def test_each_file_is_whole_before_the_damage(tmp_path, tool):
    assert import_text(tmp_path / "x.db", FILES[tool])["added"]


def test_a_check_may_quote_in_ways_that_only_a_shell_reads(tmp_path):
    check = "cat <<'END'\n# don't skip\nEND"
    (tmp_path / "k.toml").write_text(f"[programs.p]\nformat = 'time'\ncommand = 'true'\ncheck = {json.dumps(check)}")
    assert read_project_file(tmp_path / "k.toml").programs["p"]["check"] == check
