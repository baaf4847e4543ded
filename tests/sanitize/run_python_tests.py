"""Runs the Python tests of borrowed memory on a native module built with AddressSanitizer.

Usage: run_python_tests.py BUILD_FOLDER COMPILER
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]
TESTS = ("test_borrowed_memory.py", "test_freshness.py", "test_short_samples.py", "test_fields.py")


def make_environment(build):
    """One that has this one's packages but the sanitized isobatch, for spawned workers too."""
    folder = build / "python"
    venv.create(folder, clear=True, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    shutil.copytree(ROOT / "bindings" / "isobatch", packages / "isobatch")
    for module in (build / "bindings").glob("*.so"):
        (packages / "isobatch" / module.name).symlink_to(module)
    (packages / "others.pth").write_text(sysconfig.get_path("purelib") + "\n")
    return folder / "bin" / "python"


def library(compiler, name):
    return subprocess.check_output([compiler, f"-print-file-name={name}"], text=True).strip()


def main(build, compiler):
    python = make_environment(Path(build).resolve())
    # The sanitizer must be loaded first, and finds C++'s `throw` only if that is loaded with it.
    preloaded = [library(compiler, name) for name in ("libasan.so", "libstdc++.so")]
    environment = {
        **os.environ,
        "LD_PRELOAD": ":".join(preloaded),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=2:abort_on_error=1",
        "OMP_WAIT_POLICY": "PASSIVE",
    }
    files = [path for name in TESTS for path in (ROOT / "tests" / "python").rglob(name)]
    assert len(files) == len(TESTS), files
    command = [python, "-m", "pytest", "--capture=sys", "--numprocesses=auto", "--maxprocesses=4"]
    return subprocess.run([*command, *files], cwd=ROOT, env=environment, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
