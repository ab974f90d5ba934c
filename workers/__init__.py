"""One host: detect it, then verify and time variants in a process that can be killed.

It is used through ``python -m kernelfleet.workers``, and exports nothing.
"""

__all__: list[str] = []
