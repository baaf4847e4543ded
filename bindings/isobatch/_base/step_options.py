"""All that a loader knows of an IPU's options."""

from typing import Protocol, runtime_checkable


@runtime_checkable
class StepOptions(Protocol):
    """Says how many mini-batches make a step. `isobatch.ipu.Options` is one."""

    def _freeze(self) -> None: ...

    def _mini_batches(self) -> int: ...


def mini_batches_of(options: StepOptions | None) -> int:
    """The mini-batches in a step. It freezes the options, on which the shapes now depend."""
    if options is None:
        return 1
    if not isinstance(options, StepOptions):
        raise TypeError(
            f"options= takes an isobatch.ipu.Options, not a {type(options).__name__}. A budget "
            "goes in fixed_size_options="
        )
    options._freeze()
    return options._mini_batches()
