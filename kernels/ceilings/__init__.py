"""A machine's limits, measured: peak arithmetic and bandwidth, on one core and on all."""
