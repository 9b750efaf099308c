"""The workflow, profiles and studies that come with the package."""

import shutil
from pathlib import Path

from cardiuq.core.errors import InputError


def bundle_folder() -> Path:
    """Return the folder that holds the Snakefile: inside an installed wheel, or else the top of the clone."""
    package = Path(__file__).resolve().parents[1]
    return package / "bundle" if (package / "bundle").is_dir() else package.parents[1]


def find_study(study: Path | str) -> Path:
    """Return the given file, or if there is none, the shipped study of that name."""
    shipped = {path.stem: path for path in (bundle_folder() / "config" / "studies").glob("*.yaml")}
    return Path(study) if Path(study).is_file() else shipped.get(str(study), Path(study))


def find_profile(profile: str) -> str:
    """Return the profile of that name here, or else the shipped profile, or else the name for Snakemake."""
    shipped = bundle_folder() / "profiles" / profile
    # A folder called slurm may hold only logs. These are the names that Snakemake seeks in a profile.
    is_own = any(any(Path(profile).glob(f"{stem}*.yaml")) for stem in ("config", "profile"))
    return str(shipped) if shipped.is_dir() and not is_own else profile


def copy_profile(profile: str) -> Path:
    """Copy a shipped profile to where `find_profile` looks first, and return its file."""
    file = Path(profile) / "config.yaml"
    if file.exists():
        raise InputError(f"{file}: It exists already. Edit it, or move it away.")
    file.parent.mkdir(exist_ok=True)
    return shutil.copyfile(bundle_folder() / "profiles" / file, file)
