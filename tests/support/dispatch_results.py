"""Made-up results of the dispatch family, from a model of a machine."""

from dataclasses import replace

from kernelfleet.kernels.dispatch import Op
from kernelfleet.kernels.dispatch.request import extent
from kernelfleet.kernels.suite.dispatch import shapes
from support.fixtures import timed

#: Backend, overhead in ns, ns for each byte, and ns for each byte of each row of a batch.
CPU = {
    "scalar": ("CPU_SCALAR", 250, 0.0, 0.25),
    "simd": ("CPU_SIMD", 300, 0.04, 0.006),
    "threads": ("CPU_SIMD", 3_000, 0.02, 0.003),
}
GPU = {"cuda": ("GPU_COMPUTE", 9_000, 0.001, 0.00002)}


def modelled(variants, machine="m", link=None, gpu="cuda:0", ops=tuple(Op)):
    """``link`` is in bytes per ns."""

    def result(name, params, variant, backend, ns):
        facts = {"backend": backend, "device": gpu if "GPU" in backend else "cpu", "code_hash": "c"}
        return replace(timed(variant, [ns] * 6, machine, **facts), benchmark=name, params=params)

    results = []
    for op in ops:
        for params in shapes.cases(op):
            size, batch, _ = extent(shapes.request_of(op, params))
            for name, (backend, overhead, streaming, each) in variants.items():
                ns = overhead + size * (streaming + each * batch)
                results.append(result(shapes.name_of(op), params, name, backend, ns))
    for name in ("upload", "download") if link else ():
        for use, size in [("fit", 1024 << 2 * i) for i in range(9)] + [("test", 3072 << 2 * i) for i in range(8)]:
            params = {"size": size, "set": use}
            results.append(result(f"dispatch_{name}", params, "pageable", "GPU_COMPUTE", 8_000 + size / link))
    return results + [result("dispatch_launch", {}, "empty", "GPU_COMPUTE", 7_000)] * bool(link)
