"""Snapshots on this worker's disk, and their way to the store and back."""
