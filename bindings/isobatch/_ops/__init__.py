"""The PyTorch operators `isobatch::*`: their schemas, shapes and portable forms."""
