"""A user's Python file: how it is named, how it is run as a module with imports of its own, and its exceptions.

Two operators may each have a `lib` beside them. So what a file imports from its own folder, or from a folder that it
adds to `sys.path`, is in `sys.modules` only while its code runs. Installed packages win over files of the same name.
"""

import importlib.util
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

import xxhash

from npuverify.core.errors import InputError

PACKAGE = Path(__file__).parents[1]
PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")
NOT_THE_USERS = (f"{PACKAGE}/", f"{Path(os.__file__).parent}/")

_files: dict[Path, "UserFile"] = {}
_running: list["UserFile"] = []  # the last one's imports are in place
_shared: dict[Path, bytes] = {}  # the source of each module that files have in common, and that so runs only once
_lock = threading.RLock()  # `sys.modules` belongs to every thread


def is_path(text: str) -> bool:
    return text.endswith(".py") or ".py:" in text


def file_and_name(text: str) -> tuple[Path, str]:
    """The name is empty if the text gives none."""
    stem, _, name = text.rpartition(".py")
    return Path(f"{stem}.py"), name.removeprefix(":")


def anchored(text: str, folder: Path) -> str:
    """If the text has a path, take it from `folder` and make it absolute."""
    return str((folder / text).resolve()) if is_path(text) else text


def relative_to(text: str, folder: Path) -> str:
    """This undoes `anchored`."""
    return os.path.relpath(text, folder.resolve()) if is_path(text) else text


def load_file(path: Path) -> "UserFile":
    """The file is run once, and again only if it, or code that it imported, has been edited since."""
    if path not in _files or _files[path].is_expired or _files[path].was_edited():
        if not path.is_file():
            raise InputError(f"no such file: {path}")
        _files[path] = UserFile(path)
    return _files[path]


def expire_files() -> None:
    """Have `load_file` run each file again. Whatever one has read as it ran may have changed since."""
    for path, source in list(_shared.items()):
        if _differs(path, source):
            raise InputError(f"{path}: was edited after this worker imported it. Restart the worker")
    for file in list(_files.values()):
        file.is_expired = True


def loaded_file(path: Path) -> "UserFile | None":
    return _files.get(path)


@contextmanager
def running_user_code(file: Path) -> Iterator[None]:
    """The file has its own imports in place, and an exception names the user's line."""
    with wrap_user_errors(file), imports_of(file):
        yield


def imports_of(path: Path) -> AbstractContextManager[None]:
    """This goes around any call into the file. Code that npuverify did not load needs nothing."""
    return _files[path].running() if path in _files else nullcontext()


@contextmanager
def wrap_user_errors(file: Path | str) -> Iterator[None]:
    """`file` holds the code that is run. In npuverify's own, an exception is our fault and keeps its traceback."""
    try:
        yield
    except SyntaxError as error:
        raise InputError(f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}") from error
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:  # an exit with status 0 would read as a pass
        if PACKAGE in Path(file).parents:
            raise
        frame = _last_user_frame(error, Path(file))
        if frame is None and isinstance(error, InputError):
            raise
        problem = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        if frame is None:
            raise InputError(f"{file}: {problem}") from error
        raise InputError(f"{frame.filename}:{frame.lineno}, in {frame.name}: {problem}\n    {frame.line}") from error


@cache
def is_installed(path: str) -> bool:
    """Python's own files, npuverify's and those of installed packages are not the user's."""
    path = f"{path}/"
    return path.startswith(NOT_THE_USERS) or any(folder in path for folder in PACKAGE_FOLDERS)


class UserFile:
    def __init__(self, path: Path, make_loader: Callable[[str, str], SourceFileLoader] = SourceFileLoader) -> None:
        self.path = path
        self.is_expired = False
        self._sources: dict[Path, bytes] = {}  # of the file and its own modules, as they were run
        self._folders: list[str] = []  # that its code has added to sys.path
        self._own_names: set[str] = set()  # of the top-level modules that it alone sees
        self._own_modules: dict[str, ModuleType] = {}
        self._hidden: dict[str, ModuleType] = {}  # others' modules of the same names, while its code runs
        self._others_path: list[str] = []

        name = f"npuverify_file_{xxhash.xxh3_64_hexdigest(bytes(path))}"
        loader = make_loader(name, str(path))
        self.module = importlib.util.module_from_spec(ModuleSpec(name, loader, origin=str(path)))
        self.module.__file__ = str(path)
        sys.modules[name] = self.module
        self._beside = {entry.name.partition(".")[0] for entry in path.parent.iterdir()}
        with wrap_user_errors(path), self.running():
            loader.exec_module(self.module)
        self.digest_when_loaded = xxhash.xxh3_64_hexdigest(b"".join(self._sources.values()))

    def was_edited(self) -> bool:
        return any(_differs(path, source) for path, source in self._sources.items())

    @contextmanager
    def running(self) -> Iterator[None]:
        with _lock:
            outer = _running[-1] if _running else None
            if outer is self:
                yield
                return
            if outer:
                outer._take_imports_away()
            _running.append(self)
            self._put_imports_in_place()
            try:
                yield
            finally:
                self._take_imports_away()
                _running.pop()
                if outer:
                    outer._put_imports_in_place()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """This makes the file a finder on `sys.meta_path`. None leaves the import to Python."""
        if path is not None:
            return None
        shared = PathFinder.find_spec(name, self._others_path)
        if name in sys.stdlib_module_names or (shared and is_installed(_location_of(shared))):
            return None
        added = [folder for folder in sys.path if folder not in self._others_path]
        own = PathFinder.find_spec(name, [*added, str(self.path.parent)])
        if own is None or is_installed(_location_of(own)):
            return shared
        if own.origin is None and (shared and shared.origin):  # a mere folder of that name gives way to a real module
            return shared
        if own.submodule_search_locations is not None:
            own.submodule_search_locations = list(own.submodule_search_locations)
        self._own_names.add(name)
        return own

    def _is_own(self, module: str) -> bool:
        return module.partition(".")[0] in self._own_names

    def _get_code(self, loader: SourceFileLoader, name: str) -> CodeType | None:
        """A user's module never runs from cached bytecode, which misses an edit of the same size in the same second."""
        if is_installed(os.fspath(loader.path)):
            return super(SourceFileLoader, loader).get_code(name)
        path = Path(loader.path).absolute()
        source = path.read_bytes()
        is_shared = name in sys.modules and name != self.module.__name__ and not self._is_own(name)
        (_shared if is_shared else self._sources)[path] = source
        return loader.source_to_code(source, loader.path)

    def _namesakes_elsewhere(self) -> set[str]:
        """Find the modules beside this file whose names this process has already given to other files of the user's."""
        namesakes = set()
        for name in self._beside & sys.modules.keys():
            spec = getattr(sys.modules[name], "__spec__", None)
            location = _location_of(spec) if spec else ""
            is_the_one_beside = location.startswith((f"{self.path.parent / name}.", f"{self.path.parent / name}/"))
            if location and not is_installed(location) and not is_the_one_beside:
                namesakes.add(name)
        return namesakes

    def _put_imports_in_place(self) -> None:
        self._own_names |= self._namesakes_elsewhere()
        self._hidden = self._take_own_names()
        sys.modules.update(self._own_modules)
        self._others_path = list(sys.path)
        sys.path[:0] = self._folders
        sys.meta_path.insert(0, self)
        # A finder would miss a helper that is loaded by its path.
        SourceFileLoader.get_code = lambda loader, name: self._get_code(loader, name)  # type: ignore

    def _take_imports_away(self) -> None:
        del SourceFileLoader.get_code
        sys.meta_path.remove(self)
        self._folders = [folder for folder in sys.path if folder not in self._others_path and not is_installed(folder)]
        sys.path[:] = [folder for folder in sys.path if folder not in self._folders]
        self._own_modules = self._take_own_names()
        sys.modules.update(self._hidden)

    def _take_own_names(self) -> dict[str, ModuleType]:
        if not self._own_names:
            return {}
        names = [name for name in list(sys.modules) if self._is_own(name)]
        return {name: sys.modules.pop(name) for name in names}


def _last_user_frame(error: BaseException, file: Path) -> traceback.FrameSummary | None:
    """It lies in that file, or in a helper in or below its folder. A virtual environment there does not count."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if path.parent == file.parent:
            return frame
        if file.parent in path.parents and PACKAGE not in path.parents and "site-packages" not in path.parts:
            return frame
    return None


def _location_of(spec: ModuleSpec) -> str:
    """A package with no file gives its first folder, and a built-in module gives nothing."""
    if spec.has_location:
        return spec.origin or ""
    return next(iter(spec.submodule_search_locations or ()), "")


def _differs(path: Path, source: bytes) -> bool:
    return not path.is_file() or path.read_bytes() != source
