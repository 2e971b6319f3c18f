"""The modules that importing the package loads."""

import subprocess
import sys

PROGRAM = """
import sys
import scipy.linalg, scipy.special
before = set(sys.modules)
import proxymix
print(*set(sys.modules) - before)
"""


def test_import_loads_only_numpy_and_the_light_scipy_modules():
    run = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True)
    loaded = run.stdout.decode().split()
    packages = {name.partition(".")[0] for name in loaded if not name.startswith("_")}
    assert packages - sys.stdlib_module_names <= {"numpy", "proxymix", "scipy"}
    assert "scipy.stats" not in loaded
