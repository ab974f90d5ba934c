"""Turn a command from ``kernelfleet.toml`` into an argument list. A substituted value always stays one argument.

All that is known here of the shell's quoting comes from `shlex`.
"""

import functools
import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

#: ``{name}``, unless it is the shell's own ``${name}``; or ``{{name}}``, which stands for the braces themselves.
_PLACEHOLDER = re.compile(r"\{\{([A-Za-z_]\w*)\}\}|(?<!\$)\{([A-Za-z_]\w*)\}")
#: A placeholder, or a character that only a shell understands.
_MARK = re.compile(rf"{_PLACEHOLDER.pattern}|[|&;<>()$`*?\[~#\n]")
_SEPARATORS = (";", "&", "|", "\n")
#: Makes bash stop with a failure at any command that fails, also within a pipeline. A command that only lost its
#: reader, as in ``bench | head``, has not failed: its code is 141, and the pipeline's last is 0.
_STRICTLY = (
    "set -Eo pipefail; "
    "trap '_code=$? _last=${PIPESTATUS[@]: -1}; ((_code == 141 && _last == 0)) || exit $_code; _piped=1' ERR; "
    "trap '(($? == 141 && ${_piped:-0})) && exit 0' EXIT; "
)
_SHELLS = (["/bin/sh", "-c"], ["/bin/bash", "-c"])

Values = Mapping[str, object]


class _Piece(NamedTuple):
    text: str
    #: For a `_MARK` that is not escaped, the quotation mark that is open at it, or "". None for any other text.
    quote: str | None = None

    @property
    def is_shell_syntax(self) -> bool:
        return len(self.text) == 1 and (self.quote == "" or (self.quote == '"' and self.text in "$`"))


def placeholders(text: str) -> list[str]:
    return [name for _, name in _PLACEHOLDER.findall(text) if name]


def filled(text: str, values: Values) -> str:
    """Substitute values for the ``{name}`` placeholders in text, with no shell quoting."""
    return _PLACEHOLDER.sub(lambda found: f"{{{found[1]}}}" if found[1] else _spelt(values[found[2]]), text)


def arguments_of(command: str, values: Values) -> list[str]:
    """Return the arguments that run a command. `with_options` can add more, which go to the command's last program.

    A command is run by a shell only if it uses the shell's syntax, so that a plain command's time does not include a
    shell's. If it has several lines, statements or stages, a failure of any of them is the command's.
    """
    if any(piece.quote == "" and piece.text in ";|\n" for piece in _pieces(command)):
        return ["/bin/bash", "-c", _STRICTLY + _filled_for_shell(command, values), "sh"]
    sets_a_variable = re.match(r"\s*\w+=", command)
    if sets_a_variable or bare(command) != command or any(piece.is_shell_syntax for piece in _pieces(command)):
        return ["/bin/sh", "-c", _filled_for_shell(command, values), "sh"]
    return words_of(command, values)


def with_options(arguments: list[str], options: list[str]) -> list[str]:
    """Add options to the end of what `arguments_of` returned."""
    if options and arguments[:2] in _SHELLS and arguments[3:] == ["sh"]:
        return [*arguments[:2], f'{arguments[2]} "$@"', "sh", *options]
    return [*arguments, *options]


def words_of(command: str, values: Values) -> list[str]:
    """Return a command's words, to look for an option or a path among them."""
    return shlex.split(_filled_for_shell(command, values))


def bare(command: str) -> str:
    """Remove a command's comments, and any ``;`` or line break at its end, which would cut it off from its options."""
    return "".join(piece.text for piece in _pieces(command))


def _filled_for_shell(command: str, values: Values) -> str:
    """Substitute values into a command. Each is quoted by itself, so a quotation that is open is closed around it."""

    def text_of(piece: _Piece) -> str:
        if piece.quote is None:
            return piece.text
        if not placeholders(piece.text):
            return filled(piece.text, values)
        return piece.quote + shlex.quote(filled(piece.text, values)) + piece.quote

    return "".join(map(text_of, _pieces(command)))


def _pieces(command: str) -> list[_Piece]:
    """Split a command at each `_MARK`, and leave out what `bare` removes."""
    has_here_document = "<<" in command  # In one, a # is only text, and the last line break counts.
    pieces = [_Piece("\n", "")]
    quote, start = "", 0
    while mark := _MARK.search(command, start):
        before = quote + command[start : mark.start()]
        if mark.start() > start:
            pieces.append(_Piece(command[start : mark.start()]))
        quote, is_escaped = _state_after(before)
        starts_a_word = _ends_a_word(before) if before else pieces[-1].quote == "" and pieces[-1].text in _SEPARATORS
        if mark[0] == "#" and starts_a_word and not (quote or has_here_document):
            line_end = command.find("\n", mark.end())
            start = line_end if line_end >= 0 else len(command)
        else:
            pieces.append(_Piece(mark[0], None if is_escaped else quote))
            start = mark.end()
    pieces = [*pieces[1:], _Piece(command[start:])]
    while pieces and not has_here_document and (pieces[-1] == (";", "") or not pieces[-1].text.strip()):
        pieces.pop()
    return pieces


@functools.lru_cache(256)
def _state_after(text: str) -> tuple[str, bool]:
    """Return the quotation mark that is open after some text, and whether a backslash escapes the next character."""
    quote = next(mark for mark in ("", "'", '"') if _is_whole(f"{text} {mark}"))
    return quote, not _is_whole(text + quote)


def _is_whole(text: str) -> bool:
    try:
        shlex.split(text)
    except ValueError:
        return False
    return True


def _ends_a_word(text: str) -> bool:
    return text[-1].isspace() and _is_whole(text[:-1])


def _spelt(value: object) -> str:
    return str(int(value)) if isinstance(value, bool) else str(value)
