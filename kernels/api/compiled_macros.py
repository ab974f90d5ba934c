"""Remove the macros that decorate a C declaration, as in ``API float dot(const float * MY_RESTRICT x) NOEXCEPT``.

Their definitions are not read, since those depend on the compiler. A word is taken for decoration if the declaration is
whole without it. The compiler then checks what is left against the source.
"""

import re
from collections.abc import Collection

_WORD = r"[A-Za-z_]\w*"
_LOOKS_LIKE_A_MACRO = re.compile(r"[A-Z_][A-Z0-9_]+|_[_A-Z]\w*")
#: Such as ``ALIGNED(64)``. A function's own parameters have spaces or stars in them.
_WITH_ARGUMENTS = re.compile(r'\b(?:[A-Z_][A-Z0-9_]+|__\w+) ?\( ?(?:\w+|"[^"]*")(?: ?, ?(?:\w+|"[^"]*"))* ?\)')
_PARTS = re.compile(r"(?P<returns>[^()]+?[\s*])(?P<name>[\w:]+(?:\s*<[^()]*>)?)\s*\((?P<parameters>[^()]*)\)[\w\s]*")
_TOKEN = re.compile(rf"(?:struct|union|enum) {_WORD}|{_WORD}(?:::{_WORD})*(?: ?<[^()]*?>+)?|\*|\[[^\]]*\]|\S")


def without_macros(declaration: str, type_words: Collection[str], qualifiers: Collection[str]) -> str:
    """Return a declaration with only its types and names. ``type_words`` are the types and keywords that are known."""
    parts = _PARTS.fullmatch(" ".join(_WITH_ARGUMENTS.sub(" ", declaration).split()))
    if not parts:
        return declaration

    def bare(text: str, has_name: bool) -> str:
        tokens = ["const" if token.upper().rpartition("_")[2] == "CONST" else token for token in _TOKEN.findall(text)]
        star = tokens.index("*") if "*" in tokens else len(tokens)
        words = [place for place, token in enumerate(tokens) if re.match(_WORD, token) and token not in qualifiers]
        types = [place for place in words if tokens[place].removeprefix("std::") in type_words or " " in tokens[place]]
        others = [place for place in words if place not in types]

        def likeliest(places: list[int]) -> list[int]:
            return ([place for place in places if not _LOOKS_LIKE_A_MACRO.fullmatch(tokens[place])] or places)[-1:]

        name = likeliest([place for place in others if place > star or "*" not in tokens]) if has_name else []
        kept = name + (types or likeliest([place for place in others if place < star and place not in name]))
        return " ".join(token for place, token in enumerate(tokens) if place in kept or place not in words)

    parameters = re.findall(r"(?:<[^()]*?>|[^,])+", parts["parameters"])
    return f"{bare(parts['returns'], False)} {parts['name']}({', '.join(bare(one, True) for one in parameters)})"
