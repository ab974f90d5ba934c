"""The messages between a supervisor and its child.

In ``ab``, the child may be another version of kernelfleet. So a message is a dictionary of built-in types with a
``type``, and both ends ignore fields that they do not know. Add fields with defaults, and never rename one.

In the exchange below, ``memory`` is the bytes that the task may use. A *turn* is one side's chance to warm up or take a
round while the other side waits. ``go_on`` is True to take the turn, and False to stop sampling and report.

    supervisor                       child
                           <-        started   with the id of the process that measures
    setup, once
    task, memory           ->
                           <-        ready     only in ``ab``, before each turn
    turn, go_on            ->
                           <-        fallback  only with ``--check``: a variant's result if the child dies now
                           <-        result    one for each variant
                           <-        done      or host_failed, with a reason that is no variant's fault
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from kernelfleet.workers.model.plain import from_plain
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.records import Hardware, Machine

Message = dict[str, Any]
#: What a child is started with. Like the fields, this name is shared with other versions.
CHILD_MODULE = "kernelfleet.workers.host.child"


@dataclass(frozen=True)
class ChildSetup:
    """Everything that decides how a measuring process is started, and what it can measure."""

    machine: Machine
    settings: Settings
    #: The kind of core that ``cpus`` are, such as ``performance``. None where threads cannot be pinned.
    core_class: str | None
    cpus: list[int]
    #: The names of the benchmarks to load at the start, by `Task.origin`: the module or file that declares them. Any
    #: other module or file is loaded when a task needs it.
    benchmarks: dict[str, list[str]] = field(default_factory=dict)
    #: As in `Plan.files`.
    files: dict[str, dict[str, str]] = field(default_factory=dict)
    #: For each kind of GPU (a key of `DEVICES`), the one GPU that the process may see, by its GPU driver's id for it.
    gpu_ids: dict[str, str] = field(default_factory=dict)
    #: Folders to import from before any installed package.
    import_path: list[str] = field(default_factory=list)
    #: For a copy of a project: its top, its own folder, and then the work trees that it stands for. See `own_code`.
    own_folders: list[str] = field(default_factory=list)

    def to_message(self) -> Message:
        return {"type": "setup"} | asdict(self)

    @classmethod
    def from_message(cls, message: Message) -> "ChildSetup":
        machine = from_plain(Machine, message["machine"])
        machine = replace(machine, hardware=from_plain(Hardware, message["machine"]["hardware"]))
        return replace(from_plain(cls, message), machine=machine, settings=from_plain(Settings, message["settings"]))
