"""`GraphTable`, and its files on disk. No PyTorch."""
