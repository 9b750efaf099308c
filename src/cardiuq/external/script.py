"""A user's Python file, with the files beside it that it imports."""

import ast
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from functools import cached_property
from pathlib import Path
from types import ModuleType

from cardiuq.core.errors import InputError
from cardiuq.core.files import digest
from cardiuq.external.opened import OpenedFiles


class Script:
    """Imports like `python FILE` does, but keeps its modules to itself, so that studies share none."""

    def __init__(self, path: Path, working_folder: Path) -> None:
        self.path = path.resolve()
        self._working_folder = working_folder.resolve()
        self.opened = OpenedFiles(self._working_folder)
        self._trees = parse_with_imports(self.path)
        self._top_names = {Path(self._name(file).split("/")[0]).stem for file in self._trees}
        self._modules: dict[str, ModuleType] = {}

    @property
    def fingerprint(self) -> str:
        """A digest of the code of every file. Comments and layout are not in it."""
        return digest({self._name(file): ast.unparse(tree) for file, tree in self._trees.items()})

    @cached_property
    def module(self) -> ModuleType:
        spec = importlib.util.spec_from_file_location(self.path.stem, self.path)
        assert spec and spec.loader
        with self.active():
            module = sys.modules[self.path.stem] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(module)
            except (Exception, SystemExit) as error:
                raise InputError(f"Importing the file raised {self.explain(error)} Correct it.") from error
        return module

    @contextmanager
    def active(self) -> Iterator[None]:
        """Give the script its own modules and working folder while its code runs."""
        others = self._swap_modules(self._modules)
        # Bytecode is checked by size and whole seconds, so it could outlive a quick edit.
        no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        sys.path.insert(0, str(self.path.parent))
        importlib.invalidate_caches()
        try:
            with chdir(self._working_folder), self.opened.watching():
                yield
        finally:
            sys.path.remove(str(self.path.parent))
            sys.dont_write_bytecode = no_bytecode
            self._modules = self._swap_modules(others)

    def explain(self, error: BaseException) -> str:
        """Return a sentence with an exception and the last line of the user's code that it came through."""
        places = [
            f" at {self._name(Path(frame.filename))}, line {frame.lineno}"
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename) in self._trees
        ]
        return f"{type(error).__name__}{places[-1] if places else ''}: {error}".rstrip(":. ") + "."

    def _name(self, file: Path) -> str:
        return file.relative_to(self.path.parent).as_posix()

    def _swap_modules(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self._top_names]
        removed = {name: sys.modules.pop(name) for name in names}
        sys.modules.update(modules)
        return removed


def parse_with_imports(path: Path) -> dict[Path, ast.Module]:
    """Read import statements instead of running them, so that those inside functions count too."""
    trees: dict[Path, ast.Module] = {}
    pending = [path]
    while pending:
        file = pending.pop()
        if file in trees:
            continue
        try:
            trees[file] = ast.parse(file.read_bytes(), str(file))
        except OSError as error:
            raise InputError(f"{file}: {error.strerror}. Paths are relative to the study file.") from None
        except SyntaxError as error:
            raise InputError(f"{file.name}, line {error.lineno}: {error.msg}. Correct it.") from None
        found = _imported_files(trees[file], file, path.parent)
        pending.extend(each for each in found if each.is_relative_to(path.parent) and each.is_file())
    return trees


def _imported_files(tree: ast.Module, file: Path, root: Path) -> Iterator[Path]:
    """Yield each file that the imports would load if it existed."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            start, names = root, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(file.parents):
            start = file.parents[node.level - 1] if node.level else root
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        else:
            continue
        for name in names:
            folder = start
            for part in name.split("."):
                yield folder / f"{part}.py"
                folder /= part
                yield folder / "__init__.py"
