"""Where a run stands, and how that is stored. Pure."""
