"""Statistics on samples, as pure functions. Workers and the orchestrator share them."""
