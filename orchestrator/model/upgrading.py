"""Convert what releases up to format 3 stored. Only the migration to schema 0004 and the reader of old files use it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from kernelfleet.kernels.api.spelling import composed, composed_params
from kernelfleet.orchestrator.model.transfer import SeriesAlias, alias_key
from kernelfleet.workers.model.records import SkipKind, case_key
from kernelfleet.workers.model.secrets import without_env_values

#: A skip's kind was told by the first words of its reason.
SKIP_KINDS: dict[str, SkipKind] = {
    "-k matches nothing that it has": "not_chosen",
    "there is nothing to compare it with": "unpaired",
    "its time is unusable: ": "unusable_time",
}
_SERIES_ON = "series on "
_CPU_CEILINGS = ("peak_f32", "peak_bf16", "peak_int8", "peak_quantized", "read", "write", "copy")
_GPU_CEILINGS = ("gpu_bandwidth", *(f"gpu_peak_{kind}" for kind in ("f32", "tf32", "fp16", "bf16", "int8")))
_CEILINGS = {*_CPU_CEILINGS, *(f"{name}_all" for name in _CPU_CEILINGS), *_GPU_CEILINGS}


class FormerHash(NamedTuple):
    """A row of the table ``former_hashes``, which held two kinds of link.

    Most link a hash by an older function to the ``current`` hash of the same code. If ``former`` is ``series on
    MACHINE``, then ``current`` is the `alias_key` of an imported name that continues this series on that machine.
    """

    case_key: str
    variant: str
    former: str
    current: str


def current_hashes(links: Iterable[FormerHash]) -> dict[tuple[str, str, str], str]:
    """Return each current hash, by case, variant and former hash."""
    found = {link[:3]: link.current for link in links if not link.former.startswith(_SERIES_ON)}
    # In an ``ab``, only head could link its hashes if base was a checkout of the older release.
    of_base = {
        (case, "base:" + variant.removeprefix("head:"), former): current
        for (case, variant, former), current in found.items()
        if variant.startswith("head:")
    }
    return of_base | found


def aliases_of(
    links: Iterable[FormerHash], present_names: Mapping[str, str], stored_names: Collection[str] = ()
) -> list[SeriesAlias]:
    """Return an alias for each imported name that continues an older series.

    It also holds for machines that are still to come, unless the name has a series of its own (it is among
    ``stored_names``) or the machines disagree. ``present_names`` maps renamed machines' old names to their new ones.
    """
    aliases = []
    names_by_series, series_by_name = defaultdict(set), defaultdict(set)
    for link in links:
        if link.former.startswith(_SERIES_ON):
            machine = link.former.removeprefix(_SERIES_ON)
            aliases.append(SeriesAlias(link.current, present_names.get(machine, machine), "", *link[:2]))
            names_by_series[link[:2]].add(link.current)
            series_by_name[link.current].add(link[:2])
    for alias in list(aliases):
        is_one_to_one = len(names_by_series[alias[3:]]) == len(series_by_name[alias.name]) == 1
        if is_one_to_one and alias.name not in stored_names:
            aliases.append(alias._replace(machine=""))
    return list(dict.fromkeys(aliases))


def spelling_alias(benchmark: str, params: dict[str, Any], variant: str) -> SeriesAlias | None:
    """Return an alias for a series whose name was stored in another Unicode form than names now have, or else None."""
    stored = case_key(benchmark, params), variant
    today = case_key(composed(benchmark), composed_params(params)), composed(variant)
    return None if today == stored else SeriesAlias(alias_key(*today), "", "", *stored)


def is_ceiling(benchmark: str, params: Mapping[str, Any]) -> bool:
    """Tell a built-in ceiling, which had no role of its own, from a user's benchmark of the same name."""
    return benchmark in _CEILINGS and "take" in params and params.keys() <= {"take", "level", "mib"}


def upgraded_plan(plan: dict[str, Any]) -> dict[str, Any]:
    """Return a plan without the values of ``env``, in which every GPU variant has its kind of GPU.

    Plans had no kinds while CUDA was the only one.
    """
    tasks = [
        task | {"gpu_kinds": dict.fromkeys(task["on_gpu"], "cuda")}
        if task.get("on_gpu") and not task.get("gpu_kinds")
        else task
        for task in plan["tasks"]
    ]
    return without_env_values(plan | {"tasks": tasks})
