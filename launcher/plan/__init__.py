"""Racks, domains, gangs and their order. Pure: data in, data out."""
