"""Normalise the Unicode in names, so that two names that look the same compare as equal.

An accented letter can be one character or two, and systems differ in which they use.
"""

import unicodedata
from collections.abc import Mapping
from typing import Any


def composed(text: str) -> str:
    """Return text in Unicode's composed form (NFC), in which names are stored and compared."""
    return unicodedata.normalize("NFC", text)


def spellings(text: str) -> set[str]:
    """Return the forms in which a name may have been stored."""
    return {text, composed(text), unicodedata.normalize("NFD", text)}


def composed_params(params: Mapping[str, Any]) -> dict[str, Any]:
    return {composed(key): composed(value) if isinstance(value, str) else value for key, value in params.items()}
