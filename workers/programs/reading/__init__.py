"""What the readers of other tools' output share, whether it comes from a program or from ``kernelfleet import``."""
