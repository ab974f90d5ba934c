"""Builds a case's compiled variants, before anything of the case is timed."""

from collections.abc import Callable

from kernelfleet.workers.measuring.variant_run import VariantRun
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.records import Hardware

#: Applies a step to some variants, and reports any that fails in it.
ForEach = Callable[[list[VariantRun], Callable[[VariantRun], object]], None]


def build_all(runs: list[VariantRun], for_each: ForEach, hardware: Hardware, settings: Settings) -> None:
    """Build and load those of the variants that are compiled. The API declares none yet."""
