"""Stand-ins for other projects' operators and schedulers, written from their behaviour."""
