"""Contracts. A proposal goes through `engine.py`, which has `casting.py` find its parties and `recorder.py` store it.

`book.py` then shows it to this node's parties (`live.py`), and to other nodes (`replicas.py`).
"""
