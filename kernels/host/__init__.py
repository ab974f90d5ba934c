"""What a kernel needs of the host that runs it: its features, libraries, caches and cache folder."""
