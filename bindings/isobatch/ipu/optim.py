"""In place of `poptorch.optim`. These are PyTorch's own classes, since updates run on the host."""

from torch.optim import SGD, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adam", "AdamW", "RMSprop"]
