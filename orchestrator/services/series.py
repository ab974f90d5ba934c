"""Join the history of a renamed benchmark, case or variant to its new name."""

import difflib
from collections.abc import Sequence
from typing import TypedDict

from kernelfleet.kernels.api import case_id
from kernelfleet.kernels.api.spelling import composed
from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.store import Database, aliases
from kernelfleet.orchestrator.store.aliases import VariantOfCase
from kernelfleet.orchestrator.store.writing import close_abandoned
from kernelfleet.workers.programs.reading.names import exact_name, short_name

_Changes = list[tuple[VariantOfCase, VariantOfCase]]


class RenamedSeries(TypedDict):
    was: str
    id: str
    results: int


def rename(database: Database, old: str, new: str) -> list[RenamedSeries]:
    """Rename a benchmark, a case (``NAME[n=8]``), or a variant of either (``NAME/VARIANT``), on every machine.

    If the new name has a history already, the two are joined.
    """
    close_abandoned(database)
    changes = [(was, now) for was, now in _changes(aliases.stored_names(database), old, composed(new)) if was != now]
    if not changes:
        raise InputError(f"the new name must differ from {old!r}")
    counts = aliases.rename(database, changes)
    return [RenamedSeries(was=str(was), id=str(now), results=n) for (was, now), n in zip(changes, counts, strict=True)]


def _changes(stored: Sequence[VariantOfCase], old: str, new: str) -> _Changes:
    """Return each stored name that ``old`` covers, with what it becomes.

    An imported benchmark's name may itself hold ``/`` and ``[``, so both names are looked up before they are split.
    """
    if whole := _of_benchmark_or_case(stored, old, new):
        return whole
    (old_head, _, old_variant), (new_head, slash, new_variant) = old.rpartition("/"), new.rpartition("/")

    def is_its(name: VariantOfCase) -> bool:
        """A variant's tuned configurations, such as simd[UNROLL=4], go with it."""
        return name.variant == old_variant or name.variant.startswith(f"{old_variant}[")

    if not any(map(is_its, _covered(stored, old_head))):
        forms = {form for name in stored for form in (name.benchmark, f"{name.benchmark}/{name.variant}")}
        near = difflib.get_close_matches(old, forms, n=1)
        hint = f"did you mean {near[0]!r}?" if near else "`kernelfleet history` lists them"
        raise InputError(f"there is no series {old!r}; {hint}")
    if not slash:
        raise InputError(f"{old} is a variant, so the new name must be one too, such as {old_head}/{new}")
    variant = short_name("variant", new_variant)
    return [
        (was, now._replace(variant=variant + was.variant.removeprefix(old_variant)))
        for was, now in _of_benchmark_or_case(stored, old_head, new_head)
        if is_its(was)
    ]


def _covered(stored: Sequence[VariantOfCase], text: str) -> list[VariantOfCase]:
    return [name for name in stored if text in (name.benchmark, _case_of(name))]


def _case_of(name: VariantOfCase) -> str:
    return case_id(name.benchmark, name.params)


def _of_benchmark_or_case(stored: Sequence[VariantOfCase], old: str, new: str) -> _Changes:
    covered = _covered(stored, old)
    of_case = [name for name in covered if _case_of(name) == old]
    target = next((name for name in stored if name.params and _case_of(name) == new), None)
    if of_case and target:
        return [(name, target._replace(variant=name.variant)) for name in of_case]
    if not covered or old == new:
        return [(name, name) for name in covered]
    # Brackets that hold a parameter name a case. pytest's own, as in test_load[small], are part of a benchmark's name.
    names_a_case = target or (new.endswith("]") and "=" in new and all(name.benchmark != new for name in stored))
    if covered[0].benchmark == old and not names_a_case:
        return [(name, name._replace(benchmark=exact_name(new))) for name in covered]
    if not of_case:
        raise InputError(f"{old} is a whole benchmark; to rename one case, give its id, such as {_case_of(covered[0])}")
    raise InputError(f"{new} is no stored case; measure or import it once, and then rename {old} to it")
