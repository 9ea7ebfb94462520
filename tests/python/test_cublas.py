"""A cuBLAS that pip installed is found without PyTorch's help. It runs on the simulator."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import LLAMA, PATIENCE, ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the simulator needs Linux")

SIMULATE = ROOT / "tests/gpu-sim/run"
# Where NVIDIA's wheels put each major version.
WHEELS = {12: "nvidia/cublas/lib", 13: "nvidia/cu13/lib"}

# A cuBLAS that needs its cuBLASLt, and has its functions from the simulator. The simulated driver
# is linked into a directory that has no other cuBLAS.
INSTALL = """
ln -sf "${LD_LIBRARY_PATH%%:*}/libcuda.so" "$2"
library() { g++ -shared -xc /dev/null -xnone -Wl,--no-as-needed,-soname,"$1" -o "$@"; }
library "libcublasLt.so.$1"
library "libcublas.so.$1" "libcublasLt.so.$1" -L"$2" -lcuda
"""

SCORE = """
import sys, gramlens
[result] = gramlens.Engine(sys.argv[1], device="cuda").score([{"tokens": [1, 2, 3]}])
assert result["token_count"] == 3 and "torch" not in sys.modules
print(*{line.split(maxsplit=5)[5] for line in open("/proc/self/maps") if "libcublas" in line})
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A directory of packages, with both versions in it."""
    site = tmp_path_factory.mktemp("site")
    for major, directory in WHEELS.items():
        (site / directory).mkdir(parents=True)
        install = [str(SIMULATE), "bash", "-ec", INSTALL, "install", str(major), str(site)]
        subprocess.run(install, cwd=site / directory, check=True)
    return site


@pytest.mark.parametrize("major", WHEELS)
def test_the_drivers_version_is_loaded_with_its_companion(site: Path, major: int) -> None:
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    variables = {"PYTHONPATH": path, "LD_LIBRARY_PATH": str(site), "GPU_SIM_DRIVER": f"{major}040"}
    loaded = subprocess.check_output(
        [sys.executable, "-c", SCORE, LLAMA],
        env=os.environ | variables,
        text=True,
        timeout=PATIENCE,
    )
    names = [f"libcublas.so.{major}", f"libcublasLt.so.{major}"]
    assert sorted(loaded.split()) == [str(site / WHEELS[major] / name) for name in names]
