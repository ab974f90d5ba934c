"""The Models page: each machine's predicted speed on the models that the dashboard was started with."""

import functools
import json
import os
from pathlib import Path

import streamlit as st

from kernelfleet.dashboard.drawing import show, show_all
from kernelfleet.dashboard.visit import Visit
from kernelfleet.kernels.errors import InputError
from kernelfleet.kernels.models.model import Model, read_models
from kernelfleet.kernels.models.steps import token_tests
from kernelfleet.orchestrator.model.predictions import ModelQuestion
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.panels import models
from kernelfleet.orchestrator.panels.blocks import Hint
from kernelfleet.orchestrator.services.entrants import MachineFilter
from kernelfleet.orchestrator.services.predicting import predict

_MOST_MODELS = 6


@functools.cache
def _given() -> list[list[Model]]:
    """Return the models of ``--model`` and of ``--known``. A visitor cannot name any other file."""
    return [read_models(map(Path, paths)) for paths in json.loads(os.environ.get("KERNELFLEET_MODELS", "[[], []]"))]


def view(visit: Visit) -> None:
    (offered, known), choose = _given(), visit.choices
    if not offered:
        return show(Hint("The dashboard was started with no model.", "dashboard --model MODEL.gguf"))
    by_name = {model.name: model for model in offered}
    names = choose.several("Models", "model", list(by_name), list(by_name)[:1], _MOST_MODELS)
    sizes = (("Prompt tokens", "prompt", "512"), ("Generated tokens", "generate", "128"), ("Depth", "depth", "0"))
    fields = zip([*sizes, ("Threads, or 0 for the best", "threads", "0")], st.columns(4), strict=True)
    prompt, generate, depth, threads = (_number(field[0], choose.text(*field, column)) for field, column in fields)
    left, middle, right = st.columns([1, 1, 2])
    by_value = choose.one("Order by", "order", ["speed", "value"], where=left) == "value"
    cpu, gpu = choose.text("CPU", "cpu", "", middle), choose.text("GPU: a name, any or none", "gpu", "", right)
    if not names:
        raise InputError("choose a model")
    tests = token_tests(prompt, generate, depth)[::-1]  # People wait longest for the generation.
    question = ModelQuestion([by_name[name] for name in names], tests, known, threads or None, with_ops=True)
    if found := visit.ask_in_background(predict, question, Scope(), MachineFilter(cpu, gpu)):
        show_all(models.answers(found, by_value=by_value, charts=True))
        if not any(row.tokens_per_s for row in found.every):
            show(Hint("No machine can be predicted.", "run llm"))


def _number(label: str, text: str) -> int:
    if not text.strip().isdecimal():
        raise InputError(f"“{label}” must be a whole number, not {text!r}")
    return int(text)
