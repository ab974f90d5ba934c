"""Choosing a backend for an operation: by a fixed table, or by one fitted to a machine's measurements.

Deciding needs neither numba nor a database. ``native`` makes the same decisions from jitted code.
"""

from kernelfleet.kernels.api import Backend
from kernelfleet.kernels.dispatch.choosing import dispatch
from kernelfleet.kernels.dispatch.decision import ALL, Breakdown, Decision, Policy, Verdict
from kernelfleet.kernels.dispatch.fitted import FittedPolicy
from kernelfleet.kernels.dispatch.request import Op, Request
from kernelfleet.kernels.dispatch.static import MAX_COST, STATIC, estimate_cost
from kernelfleet.kernels.dispatch.table_file import load_policy
from kernelfleet.kernels.dispatch.variant_table import VariantTable
from kernelfleet.kernels.dispatch.variant_table_file import load_table

__all__ = [
    "ALL",
    "MAX_COST",
    "STATIC",
    "Backend",
    "Breakdown",
    "Decision",
    "FittedPolicy",
    "Op",
    "Policy",
    "Request",
    "VariantTable",
    "Verdict",
    "dispatch",
    "estimate_cost",
    "load_policy",
    "load_table",
]
