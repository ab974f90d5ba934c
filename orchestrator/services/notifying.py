"""Tell people of each finding once, and again when it recovers."""

import io
import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import parse_qs, parse_qsl

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.analysis.findings import Finding
from kernelfleet.orchestrator.analysis.series_changes import IMPROVED
from kernelfleet.orchestrator.formats.finding_text import notice_of, recovery_notice_of, series_title
from kernelfleet.orchestrator.formats.text import count
from kernelfleet.orchestrator.model.history import Acknowledgement, Subject
from kernelfleet.orchestrator.store import Database, annotations
from kernelfleet.orchestrator.store.annotations import SentNotice
from kernelfleet.workers.model.records import digest

#: More than this many at once would flood a channel. The rest are sent by the next calls.
_MOST_AT_A_TIME = 20
#: Apprise's scheme for each kind of plain web hook.
_WEB_HOOKS = {"http": "json", "https": "jsons"}
#: The schemes in which the user writes a web hook in Apprise's own way.
_OWN_SYNTAX = ("json", "form", "xml")


class Target:
    """Somewhere to send notices: any URL that Apprise knows, or a web hook that takes JSON.

    The URL may hold a token, so it is never shown, logged or stored.
    """

    def __init__(self, url: str) -> None:
        import apprise

        self.key = digest(url)
        # Without a format, a mail program would get the lines as HTML, and show them as one.
        asset = apprise.AppriseAsset(
            async_mode=False, interpret_emojis=False, body_format=apprise.NotifyFormat.MARKDOWN
        )
        self._sender = apprise.Apprise(asset=asset)
        with _apprise_log():
            if not (self._sender.add(url) or self._add_web_hook(url)):
                raise InputError("--notify takes an http(s) web hook, or a URL that Apprise knows, such as slack://...")
        self.name = str(self._sender[0].service_name)
        keys = [key for key, _ in parse_qsl(url.partition("?")[2])]
        self._drops_query = url.startswith(_OWN_SYNTAX) and any(key[0] not in "-: " for key in keys if key)

    def _add_web_hook(self, url: str) -> bool:
        scheme, _, rest = url.partition("://")
        place, _, query = rest.partition("#")[0].partition("?")
        if scheme not in _WEB_HOOKS or not self._sender.add(f"{_WEB_HOOKS[scheme]}://{place}"):
            return False
        # In a URL, Apprise would take the query for settings of its own.
        self._sender[0].params = parse_qs(query, keep_blank_values=True)  # type: ignore[attr-defined]
        return True

    def send(self, title: str, body: str) -> str | None:
        """Send a notice. Return None if that worked, and otherwise the cause, in words that hold nothing of the URL."""
        with _apprise_log() as log:
            if self._sender.notify(title=title, body=body):
                return None
        if status := re.search(r"error=(\d{3})\b", log.getvalue()):
            advice = "; Apprise sends a key of the query only if it starts with -" if self._drops_query else ""
            return f"the server answered with HTTP status {status[1]}{advice}"
        return "the server cannot be reached" if "connection" in log.getvalue().lower() else "the server refused it"


@contextmanager
def _apprise_log() -> Iterator[io.StringIO]:
    """Collect Apprise's warnings, and keep them from any other log, since they may quote the URL."""
    logger, log = logging.getLogger("apprise"), io.StringIO()
    logger.propagate, logger.handlers = False, [logging.StreamHandler(log)]
    logger.setLevel(logging.WARNING)
    yield log


@dataclass(frozen=True)
class _Notice:
    finding: str
    title: str
    body: str
    #: The records to store once it is delivered. A recovery has none: the finding's records are deleted instead.
    series: list[SentNotice]


def notify(database: Database, target: Target, findings: Sequence[Finding], judged: Collection[Subject]) -> str:
    """Send what is new, and say how that went. What is not delivered is tried again next time.

    ``judged`` are the series that the search could judge. A finding counts as recovered only if all of its series
    are among them.
    """
    due = _due(target.key, findings, annotations.read_notices(database, target.key), judged)
    sent = 0
    for notice in due[:_MOST_AT_A_TIME]:
        if cause := target.send(notice.title, notice.body):
            unsent = count(len(due) - sent, "notice")
            return f"warning: {unsent} could not be sent by {target.name}: {cause}; the next call tries again"
        sent += 1
        if notice.series:
            annotations.add_notices(database, notice.series)
        else:
            annotations.forget_notices(database, target.key, notice.finding)
    waiting = f"; {len(due) - sent:,} more wait for the next call" if sent < len(due) else ""
    return f"sent {count(sent, 'notice')} by {target.name}{waiting}"


def _due(
    target: str, findings: Sequence[Finding], sent: Sequence[SentNotice], judged: Collection[Subject]
) -> list[_Notice]:
    """Return a notice for each open finding that the target has not been told of, and for each that has recovered.

    ``target`` is a `Target.key`, and ``sent`` holds the records of what was sent to it earlier.
    """
    by_subject, by_finding = defaultdict(list), defaultdict(list)
    for earlier in sent:
        by_subject[earlier.subject].append(earlier)
        by_finding[earlier.finding].append(earlier)
    due, unrecovered = [], set()
    for finding in findings:
        members = [member for member in finding.members if member.row["status"] not in ("recovered", *IMPROVED)]
        # Later results may move the estimated start of a change, which renames its finding. So earlier notices are
        # matched by series and time, in the same way as acknowledgements, and not by the finding's name.
        known = {
            earlier.finding
            for change, row in members
            for earlier in by_subject[change.subject]
            if earlier.kind == row["kind"]
            and change.is_accepted_by(Acknowledgement(earlier.subject, earlier.at, "", ""))
        }
        unrecovered |= known
        if finding.has_status("open") and not known:
            series = [
                SentNotice(
                    change.subject,
                    target,
                    row["at"],
                    finding.name,
                    row["kind"],
                    f"{series_title(row)} on {row['machine']}",
                )
                for change, row in members
            ]
            body = notice_of([row for _, row in members])
            due.append(_Notice(finding.name, f"kernelfleet: finding {finding.name} is open", body, series))
    for name, series in by_finding.items():
        if name not in unrecovered and all(earlier.subject in judged for earlier in series):
            body = recovery_notice_of([earlier.title for earlier in series])
            due.append(_Notice(name, f"kernelfleet: finding {name} has recovered", body, []))
    return due
