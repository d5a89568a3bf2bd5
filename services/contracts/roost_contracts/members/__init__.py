"""Who is who: the node's keys, its callers, its members, and whether each can be asked just now."""
