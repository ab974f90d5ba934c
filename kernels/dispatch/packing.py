"""A fitted policy as one flat array of doubles, which jitted code and the C header both read.

It opens with an entry for each op, and then the `lines` of each link. An entry points at its op's surface: the
backend of each variant, the largest measured size of each row, and the times. An absent op has no variants.
"""

from kernelfleet.kernels.dispatch import fitted
from kernelfleet.kernels.dispatch.request import Op

START, VARIANTS, ROWS, COLUMNS, LOW, SMALLEST, TIE, ENTRY = range(8)
UPLOAD_AT, DOWNLOAD_AT, PROMOTION_AT = (len(Op) * ENTRY + 2 * fitted.LENGTHS * link for link in range(3))


def pack(policy: fitted.FittedPolicy) -> list[float]:
    entries: list[float] = []
    bodies = [term for name in fitted.LINKS for line in fitted.lines(policy.links.get(name)) for term in line]
    for s in map(policy.ops.get, Op):
        if s is None:
            entries += [0] * ENTRY
            continue
        entries += [UPLOAD_AT + len(bodies), len(s.variants), len(s.ns), len(s.ns[0]), s.low, s.smallest, s.tie]
        bodies += [*s.backends, *s.largest, *(ns for row in s.ns for node in row for ns in node)]
    return list(map(float, entries + bodies))
