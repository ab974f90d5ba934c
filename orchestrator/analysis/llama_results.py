"""What the names and parameters of llama-bench's results say: the model, the test, the settings and the processor."""

import re
from contextlib import suppress
from typing import NamedTuple

from kernelfleet.kernels.api import Params, case_id
from kernelfleet.kernels.errors import InputError
from kernelfleet.kernels.models.steps import TokenTest
from kernelfleet.workers.model.records import Machine, Result
from kernelfleet.workers.programs.llama_bench import ITEM_UNIT

_TITLE = re.compile(r"(?P<type>.*) (?P<test>(?:pp(?P<prompt>\d+)(?:\+tg\d+)?|tg\d+)(?: @ d\d+)?)")
#: SQL patterns that every title matches one of.
TEST_PATTERNS = ("% pp%", "% tg%")
#: These say what is computed. The other parameters are settings, which say how.
_OF_THE_FILE = ("model", "model_size", "size")
_OF_THE_TEST = ("embeddings",)
#: The parts of a file's name that differ between the quantisations of one model, and between the parts of a split file.
_QUANTISATION = re.compile(
    r"(?i)[-._](?:(?:UD-|i1-)?(?:[IT]?Q\d(?:_(?:\d|K|XXS|XS|XL|NL|[SML]))*|B?FP?(?:16|32)|[MN][XV]FP4(?:_MOE)?)"
    r"|\d{5}-of-\d{5}|gguf)(?=[-._]|$)"
)
#: The model's type up to its size, as in the ``llama 7B`` of ``llama 7B Q4_K - Medium``.
_ARCHITECTURE_AND_SIZE = re.compile(r".*?[\d?][KMBT]\b\S*|\S*")
_GPU_BACKEND = re.compile(r"(?i)CUDA|ROCm|HIP|Vulkan|Metal|MTL|SYCL|OpenCL|Kompute|MUSA|CANN|GPU")
#: Even with no layers on the GPU, llama.cpp sends it the products of a prompt of this many tokens.
_OFFLOADED_BATCH = 32


class Work(NamedTuple):
    """What a result computed. Results with the same ``key`` can be ranked together, under the ``title`` of any."""

    key: object
    title: str
    #: What tells the files of one model apart.
    file: str | None
    settings: Params


def work_of(result: Result, by_model: bool) -> Work | None:
    """Return None for a result that is not llama-bench's. With ``by_model``, all of a model's files are one work."""
    return work_in(result.benchmark, result.params, by_model) if result.item_unit == ITEM_UNIT else None


def work_in(benchmark: str, params: Params, by_model: bool) -> Work | None:
    if not (title := _TITLE.fullmatch(benchmark)):
        return None
    name = str(params.get("model", ""))
    of_file, of_test = ({key: params[key] for key in keys if key in params} for keys in (_OF_THE_FILE, _OF_THE_TEST))
    settings = {key: value for key, value in params.items() if key not in of_file | of_test}
    if by_model:
        kind = next(_ARCHITECTURE_AND_SIZE.finditer(title["type"]))[0]
        family = {"model": _QUANTISATION.sub("", name)} if name else {}
        case = case_id(f"{kind} {title['test']}", family | of_test)
        return Work(case.casefold(), case, name or title["type"], settings)
    # Releases of llama.cpp give one file different types.
    key = case_id(title["test"] if name else benchmark, of_file | of_test)
    return Work(key, case_id(benchmark, of_file | of_test), name or None, settings)


def model_type_of(title: str) -> str:
    """Return the part of a title that is like ``llama 7B Q4_0``."""
    return found["type"] if (found := _TITLE.fullmatch(title)) else ""


def test_of(title: str) -> TokenTest | None:
    """Return None for a test that has both a prompt and generation, or an impossible length."""
    found = re.search(r" (pp|tg)(\d{1,7})(?: @ d(\d{1,7}))?$", title)
    with suppress(InputError):
        return TokenTest(found[1] == "pp", int(found[2]), int(found[3] or 0)) if found else None
    return None


def ran_on_a_gpu(result: Result, machine: Machine | None) -> bool:
    """Say whether llama-bench used a GPU. Its results all have the device ``cpu``, which is where the program ran."""
    title = _TITLE.fullmatch(result.benchmark) if result.item_unit == ITEM_UNIT else None
    if not (title and _GPU_BACKEND.search(result.variant)):
        return False
    if result.variant == "CUDA" and machine and machine.hardware.cpu and not machine.hardware.gpus:
        return False  # The build could have used a GPU, and found none.
    if result.params.get("n_gpu_layers") == 0:
        return int(title["prompt"] or 0) >= _OFFLOADED_BATCH and not result.params.get("no_op_offload")
    return True
