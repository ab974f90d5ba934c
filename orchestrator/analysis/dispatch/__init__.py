"""Learning a dispatch policy from results, and scoring policies against them."""
