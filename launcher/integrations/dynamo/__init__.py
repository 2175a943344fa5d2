"""NVIDIA Dynamo's operator."""
