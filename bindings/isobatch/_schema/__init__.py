"""The level of each field, the budget, and the list of a batch's outputs. No PyTorch."""
