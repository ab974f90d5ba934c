"""A CSV of what an hour of each machine costs."""

import unicodedata
from collections.abc import Iterator

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats import cells, spreadsheet_rows
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Item, Standalone
from kernelfleet.workers.programs.reading.names import short_name
from kernelfleet.workers.programs.reading.problems import Notice, at

NAME = "CSV of prices"
_COLUMNS = ("machine", "price_per_hour")
HIGHEST = 1e12


def recognises(source: Source) -> bool:
    return set(_COLUMNS) <= set(spreadsheet_rows.find_header(source.text, _COLUMNS).columns)


def read(source: Source) -> Iterator[Item]:
    header = spreadsheet_rows.find_header(source.text, _COLUMNS)
    rows = list(_rows(source.text, header))
    symbols = {symbol for _, _, text in rows for symbol in text if unicodedata.category(symbol) == "Sc"}
    if len(symbols) > 1:
        raise InputError(f"its prices are in several currencies: {' and '.join(sorted(symbols))}")
    rows = [(line, name, text.strip("".join(symbols)).strip()) for line, name, text in rows]
    decimal = source.options.decimal or cells.decimal_mark(text for _, _, text in rows)
    prices: dict[str, float] = {}
    for line, name, text in rows:
        with at(f"line {line}"):
            if not text:
                yield Notice(f"line {line}: {name[:200]} has no price")
                continue
            price = cells.number(text, decimal, header.delimiter)
            if not 0 < price < HIGHEST:
                raise InputError(f"the price {text[:60]!r} is not a positive number below {HIGHEST:g}")
            if prices.setdefault(short_name("machine", name), price) != price:
                raise InputError(f"{name} has two different prices")
    yield from (Standalone("price", {"name": name, "per_hour": repr(price)}) for name, price in prices.items())


def _rows(text: str, header: spreadsheet_rows.Header) -> Iterator[tuple[int, str, str]]:
    """Yield each row's line number, machine and price."""
    for line, _, row in spreadsheet_rows.rows_of(text, header, _COLUMNS):
        if isinstance(row, InputError):
            raise InputError(f"line {line}: {row}")
        if any(row):
            yield line, row[0], row[1]
