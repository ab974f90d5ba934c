"""The records and the plan: plain, typed data that needs only the standard library."""
