"""Takes a clone through an sdist and a wheel into a clean environment, and runs an epoch there.

The environment borrows PyTorch and PyG from this one, because those take gigabytes. It does not
see its isobatch, nor its oneTBB.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MAIN_JOB = """
import sys
from pathlib import Path
import isobatch
from isobatch.datasets import GeneratedMolecules

assert Path(isobatch.__file__).is_relative_to(sys.prefix), isobatch.__file__
batches = list(isobatch.FixedSizeDataLoader(GeneratedMolecules(500), 9))
assert sum(int(batch.graphs_mask.sum()) for batch in batches) == 500
assert len({repr(batch) for batch in batches}) == 1
medians = isobatch.nn.MedianAggregation()(batches[0].x.float(), batches[0].batch)
assert medians.shape == (9, 9)
maps = Path("/proc/self/maps")
if maps.exists():
    loaded = {line.split()[-1] for line in maps.read_text().splitlines() if "libtbb" in line}
    bundled = Path(isobatch.__file__).parent / "lib"
    assert {Path(path).parent for path in loaded} == {bundled}, loaded
"""


def run(*command, cwd):
    # This checks the packaging. The other tests run the optimised build, which takes far longer.
    environment = {**os.environ, "SKBUILD_CMAKE_BUILD_TYPE": "None"}
    subprocess.run([str(part) for part in command], cwd=cwd, env=environment, check=True)


def check(requirement, work):
    prefix = work / "environment"
    venv.create(prefix, symlinks=True)
    python = prefix / "bin" / "python"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "-q",
        "--no-deps",
        requirement,
        cwd=work,
    )
    (packages,) = prefix.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(python, "-W", "ignore", "-c", MAIN_JOB, cwd=work)
    subprocess.run(
        [prefix / "bin" / "isobatch", "plan", "demo"], check=True, stdout=subprocess.PIPE
    )
    print("The wheel installs and runs")


def main():
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder).resolve()
        run("git", "clone", "--quiet", ROOT, "clone", cwd=work)
        # This builds the wheel from the sdist, in isolation as pip does, and so checks both.
        run(sys.executable, "-m", "build", "--quiet", "--outdir", "dist", "clone", cwd=work)
        check(next((work / "dist").glob("*.whl")), work)


if __name__ == "__main__":
    main()
