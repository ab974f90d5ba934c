"""What makes two definitions of a benchmark, or two versions of a variant, the same. `fingerprint` is the entry."""
