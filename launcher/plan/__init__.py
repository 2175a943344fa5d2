"""A workload compiled for one cluster: its roles and its policy. Pure."""
