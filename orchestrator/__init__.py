"""The fleet: plan a run, carry it out on Ray, store the results and query them."""
