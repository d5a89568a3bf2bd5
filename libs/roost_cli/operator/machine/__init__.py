"""`roost install` and `roost doctor`: the programs and the image that a machine needs."""
