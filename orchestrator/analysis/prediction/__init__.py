"""Predict how long a language model takes: from its measured operations, or from other models' times."""
