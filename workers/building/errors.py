"""How building or calling a compiled variant fails."""

from kernelfleet.workers.model.records import Status


class CannotMeasure(Exception):
    """A variant ends with this status and reason, which is reported word for word."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(status, reason)
        self.status, self.reason = status, reason
