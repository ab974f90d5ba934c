"""Work through a plan on one host: the lock, the supervisor and its child process, and the spool of results."""
