"""Workload files, `--set`, and YAML in and out."""
