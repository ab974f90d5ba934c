"""Where a series of times moves to a new level.

The model is a piecewise constant level under noise, on the log scale. The noise is learnt from the series itself:
its shape (outliers, two modes), its spread along the way, and how far each point follows the one before. Summing
over every way to cut the series gives each point a probability that a level starts there. Noise and levels depend on
each other, so the two steps take turns. A slow drift would be learnt as noise, so it has a search of its own.
"""

from kernelfleet.orchestrator.analysis.changes.detection import FEWEST_POINTS, Change, changes_in

__all__ = ["FEWEST_POINTS", "Change", "changes_in"]
