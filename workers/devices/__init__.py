"""One file for each kind of device: its buffers, its clock and its health."""
