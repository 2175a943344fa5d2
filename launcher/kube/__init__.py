"""Kubernetes vocabulary as plain data. Nothing here does I/O."""
