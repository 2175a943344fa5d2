"""What a run should be next, and the writes that get it there. Pure."""
