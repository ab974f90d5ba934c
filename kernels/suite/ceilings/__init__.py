"""These benchmarks measure a machine's ceilings: its peak arithmetic and bandwidth, as in a roofline model.

They run on one core, on all cores, and on each GPU. Other results are then reported as a share of a ceiling.
"""
