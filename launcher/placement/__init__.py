"""Which racks and nodes a run's replicas get. Pure."""
