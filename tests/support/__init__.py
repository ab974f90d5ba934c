"""What the tests and the scale benchmarks share."""
