"""Plain, typed data that the store, the analyses and the services pass to each other."""
