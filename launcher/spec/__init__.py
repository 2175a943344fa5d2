"""What users write: the workload models and their files."""
