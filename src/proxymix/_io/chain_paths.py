"""The files that make up one run of a sampler, which share a prefix: the root."""

import glob
import re
from pathlib import Path

_COMPRESSION = r"(?:\.(?:gz|bz2|xz|zip))?"
_CHAIN_NUMBER = r"[._]\d+\.txt"

# Files of MultiNest and PolyChord whose rows are not posterior samples, or lack their weights.
_RAW_POINTS = r"(?:dead|phys_live)(?:-birth)?\.txt|(?:phys_)?live\.points|post_separate\.dat"

# What follows the root, in order of preference. All but the first need anesthetic.
_RUN_SUFFIXES = (".txt", "_dead-birth.txt", "dead-birth.txt", "ev.dat")
_ULTRANEST_FILES = ("chains/weighted_post.txt", "results/points.hdf5")


def find_sample_files(source: Path) -> list[Path]:
    """Return the files to read for `source`: a file, a root, or UltraNest's output directory."""
    if source.is_file() and (root := find_nested_root(source)) is not None:
        candidates = [Path(root + suffix) for suffix in _RUN_SUFFIXES]
    elif source.is_file():
        return [source]
    elif numbered := _find_numbered_chains(source):
        return numbered
    else:
        roots = [str(source), f"{source}/"]
        candidates = [source / name for name in _ULTRANEST_FILES]
        candidates += [Path(root + suffix) for root in roots for suffix in _RUN_SUFFIXES]
    return [next((path for path in candidates if path.is_file()), source)]


def find_nested_root(path: Path) -> str | None:
    """Return the root if `path` holds a nested sampler's live or dead points, or else None."""
    found = re.fullmatch(rf"(.*?)({_RAW_POINTS}|ev\.dat)", str(path))
    if not found:
        return None
    root, suffix = found.groups()
    if is_multinest_root(root):
        return root
    if root.endswith("_") and suffix.endswith(".txt"):  # PolyChord adds an underscore.
        is_run = "birth" in suffix or Path(root[:-1] + ".stats").is_file()
        return root[:-1] if is_run else None
    return None if suffix in ("ev.dat", "dead.txt") else root  # Other names can end so too.


def is_multinest_root(root: str) -> bool:
    """Return True if files that only MultiNest writes start with `root`."""
    return any(Path(root + suffix).is_file() for suffix in ("phys_live.points", "stats.dat"))


def list_possible_roots(path: Path) -> list[str]:
    """Return the roots that a chain file could have, from its name alone."""
    name = str(path.with_name(strip_compression(path)))
    suffixes = (_CHAIN_NUMBER, r"_equal_weights\.txt", r"\.txt", r"post_equal_weights\.dat")
    return [found[1] for suffix in suffixes if (found := re.fullmatch(f"(.*){suffix}", name))]


def find_sidecar(path: Path, suffix: str) -> Path | None:
    """Return the file that has the root of the chain `path` and this `suffix`, if there is one."""
    candidates = (Path(root + suffix) for root in list_possible_roots(path))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def is_numbered_chain(path: Path) -> bool:
    """Return True for a name such as root_1.txt or root.1.txt."""
    return bool(re.search(_CHAIN_NUMBER + "$", strip_compression(path)))


def strip_compression(path: Path) -> str:
    """Return the name of the file without a suffix such as .gz."""
    return re.sub(_COMPRESSION + "$", "", path.name, count=1, flags=re.IGNORECASE)


def _find_numbered_chains(root: Path) -> list[Path]:
    pattern = re.escape(root.name) + _CHAIN_NUMBER + _COMPRESSION
    paths = sorted(root.parent.glob(glob.escape(root.name) + "*.txt*"), reverse=True)
    # A chain and its compressed copy count once.
    chains = {strip_compression(path): path for path in paths if re.fullmatch(pattern, path.name)}
    return sorted(chains.values())
