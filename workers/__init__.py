"""One host: detect it, then verify and time variants in a process that can be killed."""
