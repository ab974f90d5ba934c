"""A fitted policy as one flat array of doubles, which jitted code and the C header both read.

It opens with an entry for each op, and then the `lines` of each link. An entry points at its op's surface: the
backend of each variant, the largest measured size of each row, and the times. An absent op has no variants.
"""

from collections.abc import Mapping

from kernelfleet.kernels.dispatch import links
from kernelfleet.kernels.dispatch.request import Op
from kernelfleet.kernels.dispatch.surface import Surface

START, VARIANTS, ROWS, COLUMNS, LOW, SMALLEST, TIE, ENTRY = range(8)
UPLOAD_AT, DOWNLOAD_AT, PROMOTION_AT = (len(Op) * ENTRY + 2 * links.LENGTHS * link for link in range(3))


def pack(ops: Mapping[Op, Surface], measured_links: Mapping[str, Surface]) -> list[float]:
    entries: list[float] = []
    bodies = [term for name in links.LINKS for line in links.lines(measured_links.get(name)) for term in line]
    for s in map(ops.get, Op):
        if s is None:
            entries += [0] * ENTRY
            continue
        entries += [UPLOAD_AT + len(bodies), len(s.variants), len(s.ns), len(s.ns[0]), s.low, s.smallest, s.tie]
        bodies += [*s.backends, *s.largest, *(ns for row in s.ns for node in row for ns in node)]
    return list(map(float, entries + bodies))
