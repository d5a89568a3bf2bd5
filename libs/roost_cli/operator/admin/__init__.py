"""Commands for a Roost that is running, whether a stack or a cluster."""
