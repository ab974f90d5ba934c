"""How a number is measured. All of this runs in the worker's child process."""
