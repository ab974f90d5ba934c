"""One file for each way to get samples. `interface` says what such a file provides, and `choice` picks among them."""
