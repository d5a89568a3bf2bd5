"""An actor's life on this worker: its slot, its start, its saving, and what a restart finds of it."""
