"""Schedule a run over hosts, which are Ray actors or this host itself, and submit Ray jobs."""
