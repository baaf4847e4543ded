"""Prints, as a CMake list, where the PyPI packages of the C++ dependencies are installed."""

from importlib import metadata
from pathlib import Path

LANDMARKS = {
    "tbb-devel": "TBBConfig.cmake",
    "cmeel-eigen": "Eigen3Config.cmake",
    "pybind11": "pybind11Config.cmake",
    "nlohmann-json": "json.hpp",
}


def config_folders() -> list[str]:
    folders = []
    for package, name in LANDMARKS.items():
        try:
            files = metadata.files(package) or []
        except metadata.PackageNotFoundError:
            continue
        folders += [Path(f.locate()).resolve().parent.as_posix() for f in files if f.name == name]
    return folders


if __name__ == "__main__":
    print(";".join(config_folders()))
