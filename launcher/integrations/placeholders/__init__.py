"""Asking any autoscaler for nodes, with pods that only wait."""
