"""Start a project's commands in its build on this host: pinned, with its own code, and within the ISA cap."""

import os
import tempfile
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelfleet.workers.building import instructions
from kernelfleet.workers.detection.caps import CAPS
from kernelfleet.workers.devices.registry import DEVICES
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.project import Project
from kernelfleet.workers.model.records import CPU, NATIVE, Machine
from kernelfleet.workers.programs import commands, loaded_code
from kernelfleet.workers.programs.tool import Failed, Options
from kernelfleet.workers.system import own_code
from kernelfleet.workers.system.git import outside_other_repositories
from kernelfleet.workers.system.process import Exit, run_command
from kernelfleet.workers.system.user_files import importing_from


@dataclass(frozen=True)
class Place:
    """The machine and CPUs that a program runs on, with the run's settings."""

    machine: Machine
    core_class: str | None
    cpus: list[int]
    settings: Settings


class Starter:
    """Starts one program's commands. ``variables`` is its ``env``, and ``words`` its command."""

    def __init__(
        self, place: Place, project: Project, variables: dict[str, str], timeout: float, words: Sequence[str]
    ) -> None:
        self._place, self._project, self._hardware = place, project, place.machine.hardware
        self._variables, self._timeout, self._words = variables, timeout, words
        #: The top of this host's build of the project, once there is one.
        self.root = Path()
        self.has_unchecked_cap = self._hardware.isa != NATIVE

    def refuse_if_cap_is_unknowable(self) -> None:
        if self._hardware.isa != NATIVE and not loaded_code.can_be_checked(self._hardware):
            raise self._above_cap("only x86-64 code on Linux can be checked")

    def run(self, arguments: list[str], options: Options, threads: int) -> Generator[None, None, Exit]:
        cpus, folder = self._place.cpus[:threads], self.root / self._project["folder"]
        variables = outside_other_repositories(os.environ, self.root)
        variables |= DEVICES[CPU].child_environment(self._hardware, cpus, None)
        if self._hardware.isa != NATIVE:
            variables |= CAPS[self._hardware.isa].environment
        variables |= self._variables | options.variables
        variables = own_code.preferring(self.root, folder, self._project["origins"], variables)
        if options.import_from:
            variables = importing_from([str(options.import_from)], variables)
        arguments = commands.with_options(arguments, options.arguments)
        return run_command(arguments, folder, variables, cpus, self._timeout, options.with_memory, options.counters)

    def file_at(self, path: str) -> Path:
        return self.root / self._project["folder"] / path

    def run_within_cap(self, arguments: list[str], options: Options, threads: int) -> Generator[None, None, Exit]:
        """Run a command, and raise `Failed` if it loaded code that is above the machine's ISA cap."""
        if self._hardware.isa == NATIVE:
            return (yield from self.run(arguments, options, threads))
        with tempfile.TemporaryDirectory(prefix="kf-") as scratch:
            traced = replace(options, variables=options.variables | loaded_code.tracing_to(Path(scratch)))
            ended = yield from self.run(arguments, traced, threads)
            files = loaded_code.files_of(Path(scratch), self._words, self.root, self.root / self._project["folder"])
        for path in loaded_code.not_exempt(files, self.root, CAPS[self._hardware.isa]):
            yield None
            if reason := instructions.above_cap(instructions.extensions_of_file(path), self._hardware):
                raise self._above_cap(f"{path.name} {reason}")
        self.has_unchecked_cap = False
        return ended

    def _above_cap(self, why: str) -> Failed:
        return Failed("skipped", f"it cannot be limited to {self._hardware.isa}: {why}", skip_kind="above_cap")
