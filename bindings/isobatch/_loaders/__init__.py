"""The public loaders and samplers, which put the lower layers together."""
