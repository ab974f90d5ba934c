"""The links over which a dispatcher's inputs move: to and from a GPU, and up from disk."""

from kernelfleet.kernels.dispatch.surface import GAP, Surface

UPLOAD, DOWNLOAD, PROMOTION = LINKS = ("upload", "download", "promotion")
#: More than the bit length of any size.
LENGTHS = 56


def lines(link: Surface | None) -> list[tuple[float, float]]:
    """Return, for each bit length of a size, its time on a link as ``a + b·size``."""

    def line(size: int) -> tuple[float, float]:
        if link is None:
            return GAP, 0.0
        column, l0, l1, r0, r1 = link.place(size)
        a, b, _, _ = link.corners(0, column)[0]
        return l0 * a + r0 * b, l1 * a + r1 * b

    return [(0.0, 0.0), *(line(1 << length) for length in range(LENGTHS - 1))]
