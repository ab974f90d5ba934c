"""A command in ``kernelfleet.toml`` gets its values and kernelfleet's options, however its text is laid out."""

import subprocess

import pytest
from support.commands import rows

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.planning.project_file import read_project_file
from kernelfleet.workers.programs import commands


@pytest.mark.parametrize(
    ("command", "own_arguments"),
    [
        ("printf '<%s>' {text}", []),
        ("printf '<%s>' {text};", []),
        ("printf '<%s>' {text} # the usual run", []),
        ("printf '<%s>' {text} ; # it's the usual run\n\n", []),
        ("cd .\nprintf '<%s>' {text}\n", []),
        ("# Don't build first.\ncd . # nor here\nprintf '<%s>' {text}", []),
        ("printf '<%s>' {text} a#b ' # c' \"$HOME # d\" \\# \\;", ["a#b", " # c", "h # d", "#", ";"]),
        ("printf '<%s>' {text} a\\ #b ${#HOME} $(echo c)#d", ["a #b", "1", "c#d"]),
        ("printf '<%s>' '{text}' \"a{text}\" {{text}} ''#", ["ax  #y;", "{text}", "#"]),
        ("printf '<%s>' \"{text}\" \"it's\" '\\' \\'{text}", ["it's", "\\", "'x  #y;"]),
    ],
)
def test_options_reach_the_last_program(command, own_arguments):
    values = {"text": "x  #y;"}
    arguments = commands.with_options(commands.arguments_of(command, values), ["--json"])
    done = subprocess.run(arguments, capture_output=True, text=True, env={"HOME": "h", "PATH": "/usr/bin:/bin"})
    assert done.stdout == "".join(f"<{word}>" for word in (values["text"], *own_arguments, "--json"))
    assert values["text"] in commands.words_of(command, values)


def test_a_here_document_keeps_its_lines():
    arguments = commands.arguments_of("cat <<END\n#include <a.h>\nEND\n", {})
    assert subprocess.run(arguments, capture_output=True, text=True).stdout == "#include <a.h>\n"


def test_a_comment_in_a_project_file_is_not_read_as_a_quote_or_a_parameter(tmp_path):
    toml = "[programs.p]\nformat = 'time'\ncommand = '''\n# Don't pass {size}.\nexit 0\n'''\n"
    (tmp_path / "kernelfleet.toml").write_text(toml)
    assert [row["status"] for row in rows("run", "--budget", 0.01, cwd=tmp_path)] == ["ok"]


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("false\ntrue", 1),
        ("false; true", 1),
        ("false | cat", 1),
        ("(exit 7) | cat\ntrue", 7),
        ("true && false || exit 5", 5),
        ("for n in 1 2; do test $n = 2; done", 1),
        ("sh -c 'exit 141'; true", 141),
        ("yes | head -1\nfalse", 1),
        ("yes | head -1", 0),
        ("false || true\nif false; then false; fi", 0),
    ],
)
def test_a_command_fails_if_any_part_of_it_does(command, code):
    assert subprocess.run(commands.arguments_of(command, {}), capture_output=True).returncode == code


@pytest.mark.parametrize("key", ["check", "command"])
def test_a_command_that_is_only_a_comment_is_refused(tmp_path, key):
    keys = {"command": "true", "format": "time", key: "# TODO: ctest"}
    (path := tmp_path / "k.toml").write_text("[programs.p]\n" + "".join(f"{k} = '{v}'\n" for k, v in keys.items()))
    with pytest.raises(InputError, match=f"{key} is only a comment"):
        read_project_file(path)
