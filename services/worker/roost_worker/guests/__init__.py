"""A sandbox that runs a task, and the worker's dealings with the runner inside it."""
