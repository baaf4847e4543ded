"""The `isobatch` command. Only `doctor` imports PyTorch."""
