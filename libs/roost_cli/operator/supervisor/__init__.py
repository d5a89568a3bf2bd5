"""The process that keeps a stack running. It begins in `__main__`."""
