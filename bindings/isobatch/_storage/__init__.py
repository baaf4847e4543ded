"""Tables on disk. docs/table-format.md describes the format. Nothing here needs PyTorch."""
