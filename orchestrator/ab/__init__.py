"""``ab``: from two folders or git refs to a duel's plan, and from its results to verdicts."""
