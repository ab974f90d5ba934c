"""Pages that draw what the orchestrator's queries return. There are none yet."""
