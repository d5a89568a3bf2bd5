"""The server that a guest calls at `$AX_METADATA_URL`, with its routes for approvals and children."""
