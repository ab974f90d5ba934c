"""One file for each way to get samples."""
