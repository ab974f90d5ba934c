"""Holding a line of one of our own files to the types of the record or the table that it is for."""

import functools
import math
from typing import Annotated, Any, TypeVar

import sqlalchemy as sa
from pydantic import Field, TypeAdapter, ValidationError

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats.foreign import time_ns
from kernelfleet.orchestrator.formats.timestamps import moment
from kernelfleet.orchestrator.store.schema import Moment
from kernelfleet.workers.model.records import Result

T = TypeVar("T")
_COUNTS = [Annotated[int, Field(ge=0, lt=2**bits)] | None for bits in (63, 31)]
_adapter = functools.cache(TypeAdapter)


def _validated(kind: Any, value: Any, name: str = "") -> Any:
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, first['loc'])) or name}: {first['msg'].lower()}") from None


def _refuse_unstorable(value: Any) -> None:
    """PostgreSQL takes no NUL, and no NaN in JSON."""
    if isinstance(value, dict | list):
        for part in (*value, *value.values()) if isinstance(value, dict) else value:
            _refuse_unstorable(part)
    elif (isinstance(value, str) and "\0" in value) or (isinstance(value, float) and not math.isfinite(value)):
        raise InputError(f"{str(value)[:60]!r} cannot be stored")


def checked_record(kind: type[T], fields: dict[str, Any]) -> T:
    if strange := fields.keys() - kind.__annotations__.keys():
        raise InputError(f"it has the unknown field {min(strange)!r}, which would be lost")
    if kind is Result:
        fields = fields | {"measured_at": moment(fields["measured_at"])}
        times = [fields.get(name) for name in ("median_ns", "low_ns", "high_ns")]
        samples = [*fields.get("samples_ns", ()), *fields.get("python_samples_ns", ())]
        for time in [*times, *samples] if samples or times != [None] * 3 else ():
            time_ns(time)
        for name in ("threads", "calls_per_sample", "written_bytes", "footprint_bytes"):
            _validated(_COUNTS[name == "threads"], fields.get(name), name)
        _validated(dict[str, int | float | str | bool], fields["params"], "params")
    _refuse_unstorable([value for name, value in fields.items() if name != "reason" and "samples" not in name])
    record: T = _validated(kind, fields)
    return record


def checked_row(table: sa.Table, row: dict[str, Any]) -> dict[str, Any]:
    if strange := row.keys() - (set(table.c.keys()) - {"id"}):
        raise InputError(f"it has the unknown field {min(strange)!r}, which would be lost")
    _refuse_unstorable(row)
    checked: dict[str, Any] = {}
    for column in (column for column in table.c if column.name != "id"):
        if row.get(column.name) is None and column.nullable:
            checked |= {column.name: None} if column.name in row else {}
        elif isinstance(column.type, Moment):
            checked[column.name] = moment(row[column.name])
        else:
            kind = dict if isinstance(column.type, sa.JSON) else column.type.python_type
            checked[column.name] = _validated(kind, row[column.name], column.name)
    return checked
