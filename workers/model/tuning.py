"""Names for the configurations of a tunable variant, and the record of a search among them."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

Config = dict[str, int | float | str | bool]


def configured_name(variant: str, config: Config) -> str:
    """Return the name of a variant in one configuration, such as ``avx2[UNROLL=4]``.

    A variant's own name cannot hold a bracket, so the two never clash.
    """
    return f"{variant}[{','.join(f'{key}={value}' for key, value in config.items())}]"


def variant_of(name: str) -> str:
    """Return the variant that a name is a configuration of, or else the name itself."""
    return name.partition("[")[0]


def idle_parameters(builds: Sequence[tuple[Config, str]]) -> list[str]:
    """Return the parameters that made no difference, given a hash of the machine code of each configuration."""
    idle = []
    for name in builds[0][0] if builds else ():
        # Configurations that agree in all else show what this one does. So do any, if they are all the same code.
        groups: dict[str, list[tuple[Config, str]]] = {}
        is_all_one = len({code for _, code in builds}) == 1
        for config, code in builds:
            groups.setdefault("" if is_all_one else str(config | {name: ""}), []).append((config, code))
        telling = [group for group in groups.values() if len({config.get(name) for config, _ in group}) > 1]
        if telling and all(len({code for _, code in group}) == 1 for group in telling):
            idle.append(name)
    return idle


class TuningPlan(TypedDict):
    """What a plan of ``tune`` has beyond an ordinary one."""

    #: The time limit for all the searches on one machine together.
    seconds: float
    #: ``spaces`` holds the configurations to search, by benchmark and then by variant. ``variants`` names all the
    #: variants of each benchmark, including those that have nothing to tune.
    spaces: dict[str, dict[str, list[Config]]]
    variants: dict[str, list[str]]
    #: ``tune`` makes two runs: the search, and then one that times every winning configuration on every case. In the
    #: second run's plan this is the number of the search's run. In the search's own plan it is None.
    search_run: int | None


class Dropped(TypedDict):
    """A configuration that could not be built, or gave a wrong answer."""

    config: Config
    status: str
    reason: str


class SearchRecord(TypedDict):
    """What ``tune`` found for one variant on one case. The result's ``config`` and times are the winner's."""

    #: ``space`` is the number of configurations. ``tried`` is how many of them were timed or failed.
    space: int
    tried: int
    default: Config
    default_ns: float | None
    #: The default configuration's time divided by the winner's, measured in fresh processes, and that ratio's 95%
    #: interval. All three are 1 if nothing was shown to beat the default, and None if the default does not work.
    speedup: float | None
    low: float | None
    high: float | None
    #: The first few configurations that failed, and how many failed in all.
    dropped: list[Dropped]
    dropped_count: int
    #: The fastest configurations of the search, each with its time in the search divided by the fastest one's.
    timed: list[tuple[Config, float]]
    #: The macros whose values all built the same machine code. Records that were stored without it have none.
    idle: NotRequired[list[str]]
