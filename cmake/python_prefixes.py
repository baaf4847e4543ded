"""Prints, as a CMake list, where the PyPI packages of oneTBB, Eigen and pybind11 are installed."""

from importlib import metadata
from pathlib import Path

CONFIG_FILES = {
    "tbb-devel": "TBBConfig.cmake",
    "cmeel-eigen": "Eigen3Config.cmake",
    "pybind11": "pybind11Config.cmake",
}


def config_folders() -> list[str]:
    folders = []
    for package, config in CONFIG_FILES.items():
        try:
            files = metadata.files(package) or []
        except metadata.PackageNotFoundError:
            continue
        folders += [Path(f.locate()).resolve().parent.as_posix() for f in files if f.name == config]
    return folders


if __name__ == "__main__":
    print(";".join(config_folders()))
