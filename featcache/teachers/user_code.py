"""Finding a user's module, digesting its source, and importing exactly that source."""

import ast
import contextlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from featcache.errors import InputError
from featcache.features.fingerprints import digest_file

_imported: dict[str, tuple["UserCode", ModuleType]] = {}


@dataclass(frozen=True)
class UserCode:
    """A module with those that it imports from its own folder, or its own installed package."""

    module: str
    root: Path  # the folder that it is imported from
    digests: dict[str, str]  # by path from there

    @classmethod
    def find(cls, name: str, root: Path | None = None) -> "UserCode":
        """`name` is a module, looked for in the working folder first, or the path of a file."""
        if name.endswith(".py"):
            path = Path(os.path.abspath(os.path.expanduser(name)))
            name, root = path.stem, path.parent
        root = root or _root_of(name)
        if root is None or not _file_of(root, name):
            raise InputError(
                f"There is no Python module {name!r} in {root or 'the working folder'}"
                f"{'' if root else ' or among the installed ones'}."
            )
        files: dict[Path, str] = {}
        installed, waiting = root.name in ("site-packages", "dist-packages"), [name]
        while waiting:
            module = waiting.pop()
            own = not installed or module.split(".")[0] == name.split(".")[0]
            file = _file_of(root, module) if own and module.split(".")[0] != "featcache" else None
            if file and file not in files:
                files[file] = digest_file(file).hex()
                waiting += [module.rpartition(".")[0], *_imports(file, module)]
        return cls(name, root, {str(file.relative_to(root)): each for file, each in files.items()})

    def load(self) -> ModuleType:
        """An earlier import, or its bytecode, may be of another source, so neither is used."""
        if self.module not in _imported or _imported[self.module][0] != self:
            for file in self.digests:
                name = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
                origin = getattr(sys.modules.get(name), "__file__", None)
                if name in sys.stdlib_module_names or (origin and _is_library(origin, self.root)):
                    raise InputError(f"{self.root / file} hides the module {name}. Rename it.")
                sys.modules.pop(name, None)
                with contextlib.suppress(OSError):
                    os.remove(importlib.util.cache_from_source(str(self.root / file)))
            importlib.invalidate_caches()
            # It stays there, for the imports that the code makes as it runs.
            sys.path[:] = [str(self.root), *(each for each in sys.path if each != str(self.root))]
            _imported[self.module] = self, importlib.import_module(self.module)
        return _imported[self.module][1]


def _is_library(origin: str, root: Path) -> bool:
    return "site-packages" in Path(origin).parts and not Path(origin).is_relative_to(root)


def _root_of(module: str) -> Path | None:
    if _file_of(Path.cwd(), module):
        return Path.cwd()
    top = module.partition(".")[0]
    if not top.isidentifier() or top == "__main__":
        return None
    # The second look finds editable installs.
    spec = PathFinder.find_spec(top) or importlib.util.find_spec(top)
    places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    return next((root for at in places if _file_of(root := Path(at).parent, module)), None)


def _file_of(root: Path, module: str) -> Path | None:
    stem = module.replace(".", "/")
    choices = (root / stem / "__init__.py", root / f"{stem}.py") if module else ()
    return next(filter(Path.is_file, choices), None)


def _imports(file: Path, module: str) -> Iterator[str]:
    """Every name that the file may import, also inside its functions."""
    package = module.split(".")[: None if file.name == "__init__.py" else -1]
    try:
        tree = ast.parse(file.read_bytes(), file)
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: {error.msg}.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            for alias in node.names:
                yield ".".join(filter(None, [*base, node.module, alias.name]))
            yield ".".join(filter(None, [*base, node.module]))
