"""Say how much of a ``--gguf`` model a plan covers."""

from collections import Counter
from pathlib import Path

from kernelfleet.kernels.models.header import read_header
from kernelfleet.workers.model.plan import Plan


def coverage_of_model(plan: Plan, path: Path) -> str | None:
    """A case stands for every matrix of its tensor's type and shape. Return None if no case says what it reads."""
    sources = [task.extras["source"] for task in plan.tasks if isinstance(task.extras.get("source"), dict)]
    places = {(source.get("path"), source.get("offset")) for source in sources}
    matrices = [tensor for tensor in read_header(path).tensors if len(tensor.shape) > 1]
    covered = {(one.kind, one.shape) for one in matrices if (str(one.path.resolve()), one.offset) in places}
    if not covered:
        return None
    total, left_out = sum(matrix.bytes for matrix in matrices), Counter[str]()
    for matrix in matrices:
        if (matrix.kind, matrix.shape) not in covered:
            left_out[matrix.kind] += matrix.bytes
    if not left_out:
        return f"these cases cover all of {path.name}'s matrices"
    parts = ", ".join(f"{kind} ({size / total:.1%})" for kind, size in left_out.most_common())
    return f"these cases cover {1 - left_out.total() / total:.1%} of {path.name}'s matrices by size; left out: {parts}"
