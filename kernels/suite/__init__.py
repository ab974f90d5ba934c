"""The built-in kernels and their benchmarks.

Each folder with a ``benchmarks.py`` is a *family*, which ``kernelfleet run FOLDER`` measures.
"""
