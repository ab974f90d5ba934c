"""A variant's machine code, and what can be read from it without running it."""
