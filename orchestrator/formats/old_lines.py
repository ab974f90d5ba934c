"""Turn the lines of a results file of version 1 to 3 into those of the present version."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from kernelfleet.kernels.api.spelling import composed
from kernelfleet.orchestrator.model import upgrading
from kernelfleet.orchestrator.model.transfer import SeriesAlias
from kernelfleet.workers.model.records import CEILING, case_key
from kernelfleet.workers.model.secrets import Secrets

Line = dict[str, Any]


class OldFile:
    def __init__(self, texts: Iterable[str]) -> None:
        """Read the file's links from all its lines. An export has them after the results that they change."""
        links, renamed = [], {}
        for text in (text for text in texts if '"former_hash"' in text or '"former_name"' in text):
            with suppress(ValueError, LookupError, TypeError):  # The line is refused when its turn comes.
                line = json.loads(text)
                if line["type"] == "former_name":
                    renamed[line["name"]] = line["machine"]
                else:
                    links.append(_link_of(line))
        self._hashes = upgrading.current_hashes(links)
        self._aliases = dict.fromkeys(upgrading.aliases_of(links, renamed))
        #: Those of the run that is being read.
        self._secrets = Secrets({}, {})

    def upgraded(self, line: Line) -> Iterator[Line]:
        """Yield what stands for a line."""
        kind = line["type"]
        if kind == "former_hash":
            _link_of(line)
        elif kind == "result":
            yield self._result(line)
        elif kind == "run" and line.get("plan"):
            self._secrets = Secrets(line["plan"].get("projects", {}), {})
            yield line | {"plan": upgrading.upgraded_plan(line["plan"])}
        elif kind == "end":
            yield from map(_alias_line, self._aliases)
            yield line
        else:
            yield line
        if kind == "machine" and composed(line["name"]) != line["name"]:
            yield {"type": "former_name", "name": composed(line["name"]), "machine": line["name"]}

    def _result(self, line: Line) -> Line:
        line = {name: value for name, value in line.items() if name != "former_hashes"}
        benchmark, params, variant = line["benchmark"], line["params"], line["variant"]
        if not repr([benchmark, params, variant]).isascii() and (
            alias := upgrading.spelling_alias(benchmark, params, variant)
        ):
            self._aliases[alias] = None
        for name in ("definition_hash", "code_hash") if self._hashes else ():
            line[name] = self._hashes.get((case_key(benchmark, params), variant, line.get(name, "")), line.get(name))
        if line.get("role") and upgrading.is_ceiling(benchmark, params):
            line["role"] = CEILING
        if line.get("reason"):
            line["reason"] = self._secrets.hidden_in(line["reason"])
        if line["status"] == "skipped":
            kinds = (
                kind for words, kind in upgrading.SKIP_KINDS.items() if (line.get("reason") or "").startswith(words)
            )
            line["skip_kind"] = next(kinds, None)
        return line


def _link_of(line: Line) -> upgrading.FormerHash:
    return upgrading.FormerHash(*(str(line[name]) for name in upgrading.FormerHash._fields))


def _alias_line(alias: SeriesAlias) -> Line:
    return {"type": "series_alias"} | alias._asdict()
