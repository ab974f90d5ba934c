"""Run a project's own benchmark programs: their commands, their processes, and how each tool is driven."""
