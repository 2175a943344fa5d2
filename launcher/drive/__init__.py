"""Driving a launch: `decide` is pure, and one loop does the I/O."""
