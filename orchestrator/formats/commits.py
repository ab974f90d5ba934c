"""Looking up when commits were made, in the git repository of the current folder."""

import logging
import re
from collections.abc import Collection
from datetime import UTC, datetime

from kernelfleet.workers.system.git import UntrustedRepository, run_git


def times_from_git(commits: Collection[str]) -> dict[str, str]:
    """Return the time of each commit that the repository has. Only hashes count, because a name such as main moves."""
    hashes = [commit for commit in commits if re.fullmatch(r"[0-9a-f]{7,64}", commit)]
    if not hashes:
        return {}
    command = ["log", "--no-walk", "--no-show-signature", "--format=%H %ct", "--ignore-missing", "--stdin"]
    offline = {"GIT_NO_LAZY_FETCH": "1"}  # A partial clone would ask its server for an unknown commit.
    try:
        reply = run_git(*command, text_in="\n".join(hashes) + "\n", variables=offline)
    except UntrustedRepository as error:
        logging.getLogger(__name__).warning("warning: the commits' times are not looked up, because %s", error)
        return {}
    except FileNotFoundError:
        return {}
    lengths = {len(commit) for commit in hashes}
    times = {}
    for full_hash, seconds in re.findall(r"^([0-9a-f]+) (\d+)$", reply.stdout, re.MULTILINE):
        for length in lengths:
            times[full_hash[:length]] = datetime.fromtimestamp(int(seconds), UTC).isoformat()
    return {commit: times[commit] for commit in hashes if commit in times}
