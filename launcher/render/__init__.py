"""A launch as Kubernetes objects. Pure: data in, data out."""
