"""What a host is: its hardware, which is stable, and its environment, which can change under it."""
