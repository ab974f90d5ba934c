"""Compilers, the code that they are given, and the cache of what they build."""
