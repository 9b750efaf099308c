"""The workflow, profiles and studies that come with the package."""

import re
import shutil
from itertools import takewhile
from pathlib import Path
from textwrap import shorten

from cardiuq.core.errors import InputError, suggest


def bundle_folder() -> Path:
    """Return the folder that holds the Snakefile: inside an installed wheel, or else the top of the clone."""
    package = Path(__file__).resolve().parents[1]
    return package / "bundle" if (package / "bundle").is_dir() else package.parents[1]


def find_study(study: Path | str) -> Path:
    """Return the given file, or if there is none, the shipped study of that name."""
    return Path(study) if Path(study).is_file() else shipped_studies().get(str(study), Path(study))


def shipped_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted((bundle_folder() / "config" / "studies").glob("*.yaml"))}


def list_studies() -> str:
    """Each study file opens with a comment, whose first sentence says what it is."""
    lines = []
    for name, path in shipped_studies().items():
        comment = takewhile(lambda line: line.startswith("#"), path.read_text("utf-8").splitlines())
        text = " ".join(line.lstrip("# ") for line in comment)
        lines.append(
            f"{name:<22} {shorten(re.split(r'(?<=[.?]) (?=[A-Z])', text)[0], 110, placeholder='...')}"
        )
    return "\n".join(lines)


def copy_study(name: str, folder: Path) -> Path:
    """Copy a shipped study with whatever it names, and return its file. Nothing is overwritten."""
    if name not in (shipped := shipped_studies()):
        raise InputError(
            f"No study {name!r} is shipped. {suggest(name, shipped, '`cardiuq example` lists them.')}"
        )
    home, needed = shipped[name].parent, [shipped[name]]
    for path in needed:  # It grows, since a study may extend another.
        text = re.sub("#.*", "", path.read_text("utf-8")) if path.suffix == ".yaml" else ""
        named = {word.partition("/")[0] for word in re.findall(r"\w+[./][\w./]+", text)}
        needed += [each for each in sorted(home.iterdir()) if each.name in named and each not in needed]
    files = [each for path in needed for each in (path, *path.glob("*")) if each.is_file()]
    copies = {folder / each.relative_to(home): each.read_bytes() for each in files}
    for path in (path for path, content in copies.items() if path.exists() and path.read_bytes() != content):
        raise InputError(
            f"{path}: It already exists, and was left as it is. Name another folder with --output."
        )
    for path, content in copies.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return folder / shipped[name].name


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
