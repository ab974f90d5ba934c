"""Results in other programs' layouts."""
