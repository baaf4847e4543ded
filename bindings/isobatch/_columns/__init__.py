"""Graphs by column, their dtypes, and PyG's rules for counting and offsetting. No PyTorch."""
