"""One file for each kind of device. `interface` says what such a file provides, and `registry` finds it."""
