"""All of a run's I/O: its record, its Lease, and the loop that carries out decisions."""
