"""The errors of the simulated IPU."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from isobatch.ipu._profile import Profile


class Error(RuntimeError):
    """A model cannot be compiled for the device, or cannot run there on these inputs."""

    __module__ = "isobatch.ipu"


class OutOfMemoryError(Error):
    """A tile needs more memory than it has. `profile` describes the program all the same."""

    __module__ = "isobatch.ipu"
    profile: "Profile"
