"""Static forms of PyG's functions and layers, for those that `isobatch.nn` does not have.

Each gives real rows what PyG's gives them, and is PyG's own on a batch without padding. What PyG's
would drop keeps its slot and becomes padding.
"""
