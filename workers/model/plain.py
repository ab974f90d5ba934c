"""Builds records from plain data that another version of kernelfleet may have written."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

Record = TypeVar("Record")


def from_plain(kind: type[Record], data: Mapping[str, Any]) -> Record:
    """Build a dataclass from a dictionary. Unknown fields are ignored, and missing ones take their defaults."""
    known = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in data.items() if name in known})
