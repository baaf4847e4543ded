"""Tells the fully masked mini-batches, which fill a loader's short last step, from real ones."""

from collections.abc import Mapping

from torch import Tensor

from isobatch._notices import warn

MASK = "graphs_mask"


class Fillers:
    """For the mini-batches of one call, in their order."""

    def __init__(self) -> None:
        self._has_seen_a_loss = False

    def is_filler(self, tensors: Mapping[str, Tensor], loss: Tensor | None) -> bool:
        masks = [x for path, x in tensors.items() if _is_mask(path)]
        if masks:
            return not any(mask.any() for mask in masks)
        if loss is None:
            return False
        if not loss.isnan().all():
            self._has_seen_a_loss = True
            return False
        # A mean over no labels is NaN. A step never starts with a filler.
        if self._has_seen_a_loss:
            warn(
                "a mini-batch's loss is NaN, so it is taken for the padding of a short last step "
                f"and left out. Pass {MASK}=batch.{MASK} to the executor, which then knows the "
                "padding, or give the loader drop_last=True"
            )
        return self._has_seen_a_loss


def _is_mask(path: str) -> bool:
    return path == MASK or path.endswith((f".{MASK}", f"[{MASK!r}]"))
