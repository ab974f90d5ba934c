"""Tell people of each finding once, and again when it recovers."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.analysis.findings import Finding
from kernelfleet.orchestrator.formats.finding_text import notice_of, recovery_notice_of
from kernelfleet.orchestrator.formats.text import count
from kernelfleet.orchestrator.model.history import Acknowledgement, Subject
from kernelfleet.orchestrator.store import Database, annotations
from kernelfleet.orchestrator.store.annotations import SentNotice
from kernelfleet.workers.model.records import digest

#: More than this many at once would flood a channel. The rest are sent by the next calls.
_MOST_AT_A_TIME = 20


class Target:
    """Somewhere to send notices: any URL that Apprise knows, or a web hook that takes JSON.

    The URL may hold a token, so it is never shown, logged or stored.
    """

    def __init__(self, url: str) -> None:
        import apprise

        logging.getLogger("apprise").disabled = True
        self.key = digest(url)
        self._sender = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False, interpret_emojis=False))
        scheme, _, rest = url.partition("://")
        as_web_hook = {"http": f"json://{rest}", "https": f"jsons://{rest}"}.get(scheme)
        if not (self._sender.add(url) or (as_web_hook and self._sender.add(as_web_hook))):
            raise InputError("--notify takes an http(s) web hook, or a URL that Apprise knows, such as slack://...")
        self.name = str(self._sender[0].service_name)

    def send(self, title: str, body: str) -> bool:
        return bool(self._sender.notify(title=title, body=body))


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
        if not target.send(notice.title, notice.body):
            break
        sent += 1
        if notice.series:
            annotations.add_notices(database, notice.series)
        else:
            annotations.forget_notices(database, target.key, notice.finding)
    if sent < min(len(due), _MOST_AT_A_TIME):
        return (
            f"warning: {count(len(due) - sent, 'notice')} could not be sent by {target.name}; the next call tries again"
        )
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
        members = [member for member in finding.members if member.row["status"] not in ("recovered", "faster")]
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
                    change.subject, target, row["at"], finding.name, row["kind"], f"{row['id']} on {row['machine']}"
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
