"""Streamlit pages that draw what the orchestrator's queries return. `kernelfleet dashboard` serves them."""

__all__: list[str] = []
