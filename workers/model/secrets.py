"""Keep secrets out of what is stored: the values of a project's ``env``, and the secret ones of the environment."""

import itertools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from kernelfleet.workers.model.records import Result

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|KEY|CREDENTIALS?|COOKIE|WEBHOOK|AUTHORIZATION)(_|$)"
    r"|(^|_)(PASS|PAT|AUTH|DSN|NOTIFY)(_|$)|_PWD$",
    re.IGNORECASE,
)
#: One long word with both letters and digits, as a generated key is, whatever its variable is called.
_RANDOM_VALUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-][\w+/=.-]{19,}")
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^\s/@]+(?=@)")
#: Shorter values, such as 1 or "true", are left, since they turn up in any text.
_SHORTEST_SECRET, _SHORTEST_SETTING = 5, 6
#: A log may hold only part of a secret, where it was cut or wrapped. Any part of this length is hidden.
_FRAGMENT = 10


class Secrets:
    """Replaces each secret in a text with the name of its variable, as in ``${HF_TOKEN}``."""

    def __init__(self, projects: Mapping[str, Any], environment: Mapping[str, str]) -> None:
        """``projects`` is `Plan.projects`."""
        #: The name to show for each piece of text that must not be shown.
        self._names: dict[str, str] = {}
        for name, value in environment.items():
            self._add(name, value, is_from_env=False)
        for name, value in _env_of(projects):
            for piece in re.split(r"\{\w+\}", value):
                self._add(name, piece, is_from_env=True)

    def _add(self, name: str, value: str, is_from_env: bool) -> None:
        value = value.strip()
        looks_secret = _SECRET_NAME.search(name) or _RANDOM_VALUE.fullmatch(value)
        if looks_secret and value.lower() != "false" and not os.path.exists(value):  # noqa: PTH110
            starts = range(max(1, len(value) - _FRAGMENT + 1)) if len(value) >= _SHORTEST_SECRET else ()
            self._names |= {value[start : start + _FRAGMENT]: name for start in starts}
        elif is_from_env and len(value) >= _SHORTEST_SETTING:
            self._names[value] = name
        for login in _PASSWORD_IN_URL.findall(value):
            if ":" in login:
                self._add(f"{name}_PASSWORD", login.partition(":")[2], is_from_env)

    def hidden_in(self, text: str) -> str:
        owners: list[str | None] = [None] * len(text)
        for piece, name in self._names.items():
            at = -1
            while (at := text.find(piece, at + 1)) >= 0:
                owners[at : at + len(piece)] = [name] * len(piece)
        runs = itertools.groupby(zip(owners, text, strict=True), lambda pair: pair[0])
        shown = "".join(f"${{{name}}}" if name else "".join(letter for _, letter in run) for name, run in runs)
        return _PASSWORD_IN_URL.sub("***", shown)

    def hidden_in_result(self, result: Result) -> Result:
        """Hide them wherever a result quotes a log or an exception."""
        if result.reason:
            result = replace(result, reason=self.hidden_in(result.reason))
        if result.label:
            result = replace(result, label=self.hidden_in(result.label))
        if result.doubts:
            result = replace(result, doubts=list(map(self.hidden_in, result.doubts)))
        return replace(result, search=self._hidden_within(result.search)) if result.search else result

    def _hidden_within(self, data: Any, key: str = "") -> Any:
        if isinstance(data, dict):
            return {name: self._hidden_within(value, name) for name, value in data.items()}
        if isinstance(data, list):
            return [self._hidden_within(value) for value in data]
        return self.hidden_in(data) if key == "reason" and isinstance(data, str) else data


def _env_of(projects: Mapping[str, Any]) -> Iterable[tuple[str, str]]:
    programs = (program for project in projects.values() for program in project["programs"].values())
    return (pair for program in programs for pair in program["env"].items())


def without_env_values(plan: dict[str, Any]) -> dict[str, Any]:
    """Return a plan's JSON as it is stored: each program's ``env`` has its names, and no values."""

    def of_project(project: dict[str, Any]) -> dict[str, Any]:
        programs = project["programs"].items()
        return project | {"programs": {name: one | {"env": dict.fromkeys(one["env"], "")} for name, one in programs}}

    projects = {key: of_project(project) for key, project in plan.get("projects", {}).items()}
    return plan | {"projects": projects} if projects else plan
