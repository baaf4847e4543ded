"""Every private name of PyTorch or PyG that isobatch relies on."""
