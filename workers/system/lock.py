"""One measurement at a time on a host, whichever user, run or Ray node it belongs to."""

import fcntl
import os
from contextlib import suppress

from kernelfleet.kernels.errors import InfrastructureError


def _open(path: str) -> int:
    with suppress(FileExistsError):  # Linux refuses O_CREAT on another user's file in /tmp.
        created = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDONLY)
        os.fchmod(created, 0o444)
        return created
    return os.open(path, os.O_RDONLY)


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class HostLock:
    """A file lock that waiters get in turn.

    A waiter holds a second lock, the turnstile, while it waits. A process that has just released the main lock must
    pass the turnstile too, so it cannot take the main lock straight back.
    """

    def __init__(self) -> None:
        # Always /tmp, and not TMPDIR: job schedulers give each job its own TMPDIR, and all jobs must share this lock.
        path = os.environ.get("KERNELFLEET_LOCK") or "/tmp/kernelfleet.lock"
        try:
            self._lock, self._turnstile = _open(path), _open(path + ".next")
        except OSError as error:
            raise InfrastructureError(
                f"cannot open the host lock {path}: {error.strerror}; set KERNELFLEET_LOCK to a file that you can write"
            ) from error

    def try_acquire(self) -> bool:
        """Take the lock if it is free, or else return False without blocking.

        A caller that fails keeps the turnstile if it got that far, and so is next in line when it tries again.
        """
        acquired = _take(self._turnstile) and _take(self._lock)
        if acquired:
            fcntl.flock(self._turnstile, fcntl.LOCK_UN)
        return acquired

    def release(self) -> None:
        fcntl.flock(self._lock, fcntl.LOCK_UN)

    def close(self) -> None:
        os.close(self._lock)
        os.close(self._turnstile)
