"""NVIDIA's DRA driver, which serves ComputeDomains."""
