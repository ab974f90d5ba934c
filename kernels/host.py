"""What a benchmark may know of the machine that it is being built for. The worker fills it in."""

from dataclasses import dataclass, field


@dataclass
class Host:
    #: What ``threads="all"`` means here.
    threads: int = 1
    #: Bytes at each cache level for one core, and for all of them together.
    caches: dict[str, int] = field(default_factory=dict)
    all_caches: dict[str, int] = field(default_factory=dict)


HOST = Host()
