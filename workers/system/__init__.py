"""What the worker asks of the operating system: processes, the host's lock, git, and files in the cache folder."""
