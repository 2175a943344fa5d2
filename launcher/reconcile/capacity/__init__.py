"""Asking an autoscaler for nodes."""
