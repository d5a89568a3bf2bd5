"""Sets up workspaces, before the command starts: `plan` comes before the sandbox, and `run` takes the steps in it."""
