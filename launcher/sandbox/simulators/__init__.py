"""The parts of a cluster that need hardware. They run together, in a process of their own."""
