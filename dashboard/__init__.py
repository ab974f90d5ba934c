"""Streamlit pages that draw what the orchestrator's services return. `kernelfleet dashboard` serves them."""

__all__: list[str] = []
