"""Carrying out a run on Ray."""
