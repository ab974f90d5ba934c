"""Turn suites, files and filters into a plan."""
