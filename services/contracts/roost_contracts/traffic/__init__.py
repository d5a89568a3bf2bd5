"""Envelopes. One goes from `conversation.py` to `intake.py`, and from there to `destination.py`.

If that is on another node, `handover.py` lies between. Data then waits in `inbox.py`, which sends it over a link.
"""
