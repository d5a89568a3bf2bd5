"""Workspaces, Gateways, Models, Secrets and Quotas: the resources that say what tasks get."""
