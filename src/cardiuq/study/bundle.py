"""The workflow, profiles and studies that come with the package."""

from pathlib import Path


def bundle_folder() -> Path:
    """Return the folder that holds the Snakefile: inside an installed wheel, or else the top of the clone."""
    package = Path(__file__).resolve().parents[1]
    return package / "bundle" if (package / "bundle").is_dir() else package.parents[1]


def find_study(study: Path | str) -> Path:
    """Return the given file, or if there is none, the shipped study of that name."""
    shipped = {path.stem: path for path in (bundle_folder() / "config" / "studies").glob("*.yaml")}
    return Path(study) if Path(study).is_file() else shipped.get(str(study), Path(study))


def find_profile(profile: str) -> str:
    """Return the shipped Snakemake profile of that name, or else the name, for Snakemake to look up."""
    shipped = bundle_folder() / "profiles" / profile
    return str(shipped) if shipped.is_dir() and not Path(profile).exists() else profile
