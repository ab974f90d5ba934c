"""llama-bench: how it is started, and how its JSON is read.

A time is that of the whole test, and its settings are the case's parameters.
"""

import re
import statistics
from collections.abc import Collection, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, Self

from kernelfleet.workers.model.records import Result, now
from kernelfleet.workers.programs.reading import json_output, names, timing
from kernelfleet.workers.programs.reading.json_output import JsonObject
from kernelfleet.workers.programs.reading.problems import Notice
from kernelfleet.workers.programs.reading.timing import Measurement
from kernelfleet.workers.programs.tool import Options, Tool

NAME = "llama-bench JSON"
#: No other results count their work in this.
ITEM_UNIT = "tokens"
_NOT_A_SETTING = re.compile(r"(build|model|avg|stddev|samples)_.*|.*_info|backends|test_time|n_(prompt|gen|depth)")
#: The default values that each setting has had in any release. A setting at a default is left out of the case's
#: parameters. An unlisted one counts as default when it is off or ``auto``, so a release that adds a setting starts no
#: new series. The exception is ``flash_attn=-1``: that newer default turns flash attention on, which is different work,
#: so it stays a parameter.
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "n_batch": (2048,),
    "n_ubatch": (512,),
    "n_gpu_layers": (99, -1),
    "cpu_mask": ("0x0",),
    "poll": (50,),
    "split_mode": ("layer",),
    "tensor_split": ("0.00", "0,00", "0"),
    "tensor_buft_overrides": ("none",),
    "type_k": ("f16",),
    "type_v": ("f16",),
    "defrag_thold": (-1, "-1.0"),
    "use_mmap": (1,),
    "load_mode": ("mmap", "auto"),
    "mul_mat_q": (1,),
    "f16_kv": (1,),
}
#: Before llama-bench had the field ``backends``, it had a flag for each backend. The first flag that is set counts.
_BACKEND_FLAGS = {
    "cuda": "CUDA",
    "opencl": "OpenCL",
    "vulkan": "Vulkan",
    "kompute": "Kompute",
    "metal": "Metal",
    "sycl": "SYCL",
    "gpu_blas": "GPU BLAS",
    "blas": "BLAS",
}


class LlamaBench(Tool):
    output_format = NAME

    def run_options(self, selector: str | None, seconds: float, scratch: Path) -> Options:
        # Left to itself, it starts a thread for each core of the host, even those that it may not use.
        threads = [] if self._has("-t", "--threads") else ["-t", str(self._threads)]
        return Options([*threads, "-o", "json"])

    def read(self, text: str) -> Iterator[Result | Notice]:
        for output in json_output.bare_records(text, "model_type", lambda row: result_of(readable(row), "", now())):
            yield from output.notices
            yield from output.records

    def inputs(self) -> list[str]:
        return [path for path in self._models if Path(path).is_absolute()]

    def reported_params(self, in_command: Collection[str]) -> Collection[str]:
        return in_command

    def may_share_names_with(self, other: Self) -> bool:
        """Its results show every option, but not the model's folder, the executable or the environment."""
        pairs = [(one, two) for one in self._models for two in other._models if Path(one).name == Path(two).name]
        is_alike = (self._words[0], self._variables) == (other._words[0], other._variables)
        return any(one != two or not is_alike or self._words == other._words for one, two in pairs)

    @property
    def _models(self) -> list[str]:
        pairs = zip(self._words, self._words[1:], strict=False)
        return [path for option, value in pairs if option in ("-m", "--model") for path in value.split(",")]


def readable(row: JsonObject) -> JsonObject:
    """Return a test's row with U+FFFD for each run of garbled characters.

    Where ``char`` is signed, the tool writes each byte above 127 as U+FFFF followed by the letter f.
    """
    return {key: re.sub("(\uffff[f])+", "\ufffd", cell) if isinstance(cell, str) else cell for key, cell in row.items()}


def title_of(row: JsonObject) -> str:
    """Return a test's name as the tool's table has it, such as ``llama 7B Q4_0 tg128``."""
    names.require_text(row["model_type"])
    counts = (("pp", int(row["n_prompt"])), ("tg", int(row["n_gen"])))
    work, depth = "+".join(f"{kind}{count}" for kind, count in counts if count), int(row.get("n_depth", 0))
    return names.single_spaced(f"{row['model_type']} {work} @ d{depth}" if depth else f"{row['model_type']} {work}")


def model_of(row: JsonObject) -> str:
    """Return the name of the model's file, since many models share a type."""
    return PureWindowsPath(row.get("model_filename") or "").name


def settings_of(row: JsonObject) -> JsonObject:
    return {key: value for key, value in row.items() if not _NOT_A_SETTING.fullmatch(key)}


def result_of(row: JsonObject, machine: str, at: str) -> Result:
    settings = settings_of(row)
    params = _changed_settings(settings)
    if model := model_of(row):
        params["model"] = names.exact_name(model)
    if row.get("model_size"):
        params["model_size"] = int(row["model_size"])
    return Result(
        machine,
        names.exact_name(title_of(row)),
        params,
        _backend(row.get("backends"), settings),
        measured_at=at,
        items=float(int(row["n_prompt"]) + int(row["n_gen"])),
        item_unit=ITEM_UNIT,
        threads=timing.count_of(row.get("n_threads")),
        **_outcome(row),
    )


def _backend(backends: str | None, settings: JsonObject) -> str:
    if backends:
        return names.short_name("backends", backends)
    if not settings.keys() & _BACKEND_FLAGS:
        return names.DEFAULT_VARIANT
    return next((name for flag, name in _BACKEND_FLAGS.items() if settings.get(flag)), "CPU")


def _changed_settings(settings: JsonObject) -> names.Params:
    """Return the settings that are not at a default."""
    defaults = dict(_DEFAULTS)
    if "n_ubatch" not in settings:  # Until that setting came, n_batch did its job.
        defaults["n_batch"] = (512,)
    if "load_mode" in settings:  # Forks from before load_mode have a repack too, which is off by default.
        defaults["repack"] = (1,)
    if settings.get("load_mode") == "none":  # It took the place of use_mmap.
        settings = settings | {"load_mode": "auto", "use_mmap": 0}
    return {
        names.short_name("setting", key): int(value) if isinstance(value, int) else names.exact_name(str(value))
        for key, value in settings.items()
        if value not in defaults.get(key, (0, "auto")) and value not in (None, "") and key not in _BACKEND_FLAGS
    }


def _outcome(row: JsonObject) -> Measurement:
    samples, mean = timing.samples_ns(row.get("samples_ns")), timing.optional_ns(row.get("avg_ns"))
    # A locale's commas turn one sample, 1,234,567, into three small ones. Such samples are far below the mean.
    if samples and not (mean and mean > 1000 * statistics.fmean(samples)):
        return timing.from_samples(samples)
    if mean:  # The tool has no median of its own.
        return timing.from_summary(mean, timing.optional_ns(row.get("stddev_ns")), None)
    return timing.unusable(row.get("avg_ns"))
