"""Reads PyG's datasets and graphs into columns."""
