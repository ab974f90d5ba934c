"""Tell benchmarks about the host that they are running on, so that they can size their inputs and threads.

The worker, which is the process that measures, fills in `HOST` before it builds any inputs.
"""

from dataclasses import dataclass, field


@dataclass
class Host:
    #: The number of threads that ``threads="all"`` means here.
    threads: int = 1
    #: The bytes in each data cache that the first core uses, by name: ``L1``, ``L2`` or ``L3``.
    caches: dict[str, int] = field(default_factory=dict)
    #: The same for all the cores together.
    all_caches: dict[str, int] = field(default_factory=dict)
    #: What `vector.picks` has been asked for since the worker last emptied this, which it does for each variant.
    picks_used: dict[str, int] = field(default_factory=dict)


HOST = Host()
