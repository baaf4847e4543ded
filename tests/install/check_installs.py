"""Installs a wheel into a new environment, and runs `main_job.py` there.

Usage: check_installs.py [WHEEL]

A given wheel gets its dependencies from pip, as a user's would. Without one, this takes a clone
through an sdist to a wheel, whose environment borrows PyTorch and PyG from this one, because those
take gigabytes. It sees neither this one's isobatch nor its oneTBB.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*command, cwd, **options):
    subprocess.run([str(part) for part in command], cwd=cwd, check=True, **options)


def wheel_of_a_clone(work):
    run("git", "clone", "--quiet", ROOT, "clone", cwd=work)
    # This checks the packaging. The other tests run the optimised build, which takes far longer.
    environment = {**os.environ, "SKBUILD_CMAKE_BUILD_TYPE": "None"}
    build = sys.executable, "-m", "build", "--quiet", "--outdir", "dist", "clone"
    run(*build, cwd=work, env=environment)
    return next((work / "dist").glob("*.whl"))


def check(wheel, work, borrows):
    prefix = work / "environment"
    venv.create(prefix, symlinks=True)
    python = prefix / "bin" / "python"
    install = sys.executable, "-m", "pip", "--python", python, "install", wheel
    run(*install, *(["--quiet", "--no-deps"] if borrows else []), cwd=work)
    if borrows:
        (packages,) = prefix.glob("lib/python*/site-packages")
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(python, "-W", "ignore", Path(__file__).resolve().with_name("main_job.py"), cwd=work)
    run(prefix / "bin" / "isobatch", "plan", "demo", cwd=work, stdout=subprocess.PIPE)
    print(f"{wheel.name} installs and runs")


def main(given=None):
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder).resolve()
        wheel = wheel_of_a_clone(work) if given is None else Path(given).resolve()
        check(wheel, work, borrows=given is None)


if __name__ == "__main__":
    main(*sys.argv[1:])
