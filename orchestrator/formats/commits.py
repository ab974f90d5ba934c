"""Looking up when commits were made, in the git repository of the current folder."""

import os
import re
import subprocess
from collections.abc import Collection
from datetime import UTC, datetime


def times_from_git(commits: Collection[str]) -> dict[str, str]:
    """Return the time of each commit that the repository has. Only hashes count, because a name such as main moves."""
    hashes = [commit for commit in commits if re.fullmatch(r"[0-9a-f]{7,64}", commit)]
    if not hashes:
        return {}
    command = ["git", "log", "--no-walk", "--no-show-signature", "--format=%H %ct", "--ignore-missing", "--stdin"]
    offline = os.environ | {"GIT_NO_LAZY_FETCH": "1"}  # A partial clone would ask its server for an unknown commit.
    try:
        reply = subprocess.run(command, input="\n".join(hashes) + "\n", capture_output=True, text=True, env=offline)
    except FileNotFoundError:
        return {}
    lengths = {len(commit) for commit in hashes}
    times = {}
    for full_hash, seconds in re.findall(r"^([0-9a-f]+) (\d+)$", reply.stdout, re.MULTILINE):
        for length in lengths:
            times[full_hash[:length]] = datetime.fromtimestamp(int(seconds), UTC).isoformat()
    return {commit: times[commit] for commit in hashes if commit in times}
