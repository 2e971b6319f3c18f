"""Compiling Stan programs into a cached shared library, with the user's CmdStan."""

import hashlib
import os
import platform
import re
import subprocess
import tempfile
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

# One statement per line, with the includes expanded: the form that `StanProgram` reads.
FORMAT_OPTIONS = (
    "--auto-format",
    "--canonicalize=includes,braces,strip-comments",
    "--max-line-length=1000000",
)
# The wrapper has one autodiff stack, and a pool supplies the parallelism.
SERIAL_MAKE_VARIABLES = ("STAN_THREADS=", "STAN_MPI=", "STAN_OPENCL=")
SUNDIALS_CALL = re.compile(r"stan::math::\w*(?:ode_bdf|ode_adams|ode_adjoint|dae|newton)")
MAX_ERROR_LENGTH = 3000  # characters of a C++ compiler's output


@dataclass(frozen=True)
class CmdStan:
    """An installation of CmdStan."""

    directory: Path

    @classmethod
    def find(cls) -> CmdStan:
        """Return the installation in `CMDSTAN`, or else the newest in ~/.cmdstan.

        Raises:
            FileNotFoundError: If that directory has no `bin/stanc`.
        """
        root = Path.home() / ".cmdstan"
        installed = [path for path in root.glob("cmdstan-*") if path.is_dir()]
        newest = max(installed, key=_parse_version, default=root)
        directory = Path(os.environ.get("CMDSTAN") or newest).expanduser().resolve()
        if not (directory / "bin" / "stanc").is_file():
            raise FileNotFoundError(
                f"There is no built CmdStan in {directory}. Install it, as with `conda install -c "
                "conda-forge cmdstan`, and activate its environment or set the environment "
                "variable CMDSTAN to the directory that has `bin/stanc`."
            )
        return cls(directory)

    def translate_file(self, path: Path) -> str:
        """Return the C++ of the user's program. Raise ValueError if stanc rejects it."""
        return self._run_stanc(path, "--name=user", "--print-cpp", f"--output={os.devnull}")

    def translate_priors(self, code: str) -> str:
        """Return the C++ of a generated program. Raise ValueError if stanc rejects it."""
        options = "--name=prior", "--print-cpp", f"--output={os.devnull}"
        return self._run_stanc(Path("-"), *options, code=code)

    def format_file(self, path: Path) -> str:
        """Return the program with `FORMAT_OPTIONS` applied."""
        return self._run_stanc(path, *FORMAT_OPTIONS)

    def build_library(self, user_cpp: str, prior_cpp: str) -> Path:
        """Return the path of the library of two translated programs, compiled unless it is cached.

        Raises:
            ChildProcessError: If the C++ compiler fails.
        """
        from filelock import FileLock
        from platformdirs import user_cache_path

        wrapper = resources.files(__package__).joinpath("wrapper.cpp").read_text("utf-8")
        sources = {"wrapper.cpp": wrapper, "user.hpp": user_cpp, "prior.hpp": prior_cpp}
        flags = ["PROXYMIX_USES_SUNDIALS=true"] if SUNDIALS_CALL.search(user_cpp) else []
        commands = self._run_make(*flags, "--dry-run", "print-CXX_VERSION", "print-CMDSTAN_VERSION")
        key = repr((sources, commands, str(self.directory), platform.machine()))
        cache_directory = user_cache_path("proxymix", ensure_exists=True)
        library = cache_directory / f"stan-{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
        with FileLock(library.with_suffix(".lock")):
            if not library.exists():
                with tempfile.TemporaryDirectory(dir=cache_directory) as build_directory:
                    for name, text in sources.items():
                        Path(build_directory, name).write_text(text, "utf-8")
                    self._run_make(*flags, build_directory=build_directory)
                    Path(build_directory, "model.so").replace(library)
        return library

    def _run_stanc(self, path: Path, *options: str, code: str = "") -> str:
        """Run in the program's directory, so that the result has no absolute path."""
        command = [str(self.directory / "bin" / "stanc"), "--include-paths=.", *options]
        result = _run_command([*command, "--", path.name], cwd=path.parent, input=code)
        if result.returncode:
            raise ValueError(f"stanc cannot compile {path}:\n{result.stderr.strip()}")
        return result.stdout

    def _run_make(self, *arguments: str, build_directory: str = "") -> str:
        makefiles = "-f", "makefile", "-f", str(resources.files(__package__) / "wrapper.mk")
        result = _run_command(
            ["make", "--silent", *makefiles, *SERIAL_MAKE_VARIABLES, *arguments, "proxymix"],
            cwd=self.directory,
            env=os.environ | {"PROXYMIX_BUILD_DIRECTORY": build_directory},
        )
        if result.returncode:
            raise ChildProcessError(
                f"CmdStan in {self.directory} cannot compile C++. If it is from conda, activate "
                f"its environment. The output ends:\n{result.stderr[-MAX_ERROR_LENGTH:]}"
            )
        return result.stdout


def _parse_version(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path.name)]


def _run_command(command: list[str], **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, capture_output=True, encoding="utf-8", errors="replace", **options
    )
