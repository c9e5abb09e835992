"""Finding the golden of a TTK case, and the names of its arguments, without running any code."""

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from npuverify.core.errors import InputError
from npuverify.importers.reading import literal_of, parse_module, read_source

LEVELS_UP = 3  # from tests/st/arch35 to tests
COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
ACL_KINDS = {"aclTensor": "tensor", "aclScalar": "scalar"}


class NoGolden(InputError):
    """The checkout registers none for this operator or API."""


class Parameter(NamedTuple):
    name: str  # in the golden, and so in the case
    own_name: str  # in the API, and so in the row
    kind: str  # tensor, scalar or attribute


@dataclass(frozen=True, kw_only=True)
class Plugin:
    """The golden that a checkout registers for an operator or an API, and what its source shows."""

    kind: str  # kernel, aclnn or e2e
    name: str
    file: Path
    golden: str  # `function`, or `Class.golden`
    input_maker: str | None
    input_maker_file: Path | None
    spec: tuple[Path, str] | None  # the class that may state a rule, also for a golden that it does not hold
    parameters: list[str]  # the golden's, in order
    keywords: set[str] | None  # all that it takes, or None if it takes any
    words: set[str]  # the names of parameters and the texts in its code
    declaration: str  # the C++ that defines the operator or declares the API, if the checkout has it

    def names_of(self, count: int) -> list[str]:
        names = self.parameters[:count]
        return names + [f"input{position}" for position in range(len(names), count)]

    def declared(self, side: str) -> list[str]:
        """The names of a kernel's `Input`s or `Output`s."""
        return list(dict.fromkeys(re.findall(rf'\b{side}\(\s*"(\w+)"', self.declaration)))

    def parameters_of_api(self, tensor_count: int, attrs: Collection[str]) -> list[Parameter]:
        """TTK passes arguments in the order of the API's header. Without one, the golden's parameters must tell."""
        found = re.search(rf"\b{re.escape(self.name)}GetWorkspaceSize\s*\(([^)]*)\)", self.declaration)
        if found:
            declared = found[1].split(",")[:-2]  # The last two are the size of the workspace and the executor.
            kinds = [next((ACL_KINDS[word] for word in ACL_KINDS if word in text), "attribute") for text in declared]
            own_names = [re.findall(r"\w+", text)[-1] for text in declared]
            return list(map(Parameter, self.parameters + own_names[len(self.parameters) :], own_names, kinds))
        by_letters = {_letters(name): name for name in attrs}
        parameters = []
        for name in self.names_of(len(self.parameters) + tensor_count):
            if _letters(name) in by_letters:
                parameters.append(Parameter(name, by_letters[_letters(name)], "attribute"))
            elif tensor_count:
                parameters.append(Parameter(name, name, "tensor"))
                tensor_count -= 1
            else:
                break
        return parameters

    def taken(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in attrs.items() if self.keywords is None or name in self.keywords}


def find_plugin(source: Path, kind: str, name: str) -> Plugin:
    modules = {file: parse_module(file) for file in _plugin_files(source)}
    goldens = list(_registered(modules, "__golden__", "golden", kind=kind, name=name))
    if not goldens:
        raise NoGolden(f"no file under tests/assets registers a golden for {name}")
    file, golden = goldens[0]
    makers = list(_registered(modules, "__input__", "customize_inputs", kind=kind, name=name))
    maker_file, maker = makers[0] if makers else (None, None)
    function = _definition(modules[file], golden)
    signature = function.args if isinstance(function, ast.FunctionDef) else None
    parameters = (
        [each.arg for each in [*signature.posonlyargs, *signature.args, *signature.kwonlyargs]] if signature else []
    )
    takes_any = signature is None or signature.kwarg is not None or maker is not None
    return Plugin(
        kind=kind,
        name=name,
        file=file,
        golden=golden,
        input_maker=maker,
        input_maker_file=maker_file,
        spec=next(_specs(modules, name), None),
        parameters=parameters[1:] if parameters[:1] == ["cls"] else parameters,
        keywords=None if takes_any else set(parameters),
        words={word for module in modules.values() for word in _words_in(module)},
        declaration=_declaration(source, kind, name),
    )


def _plugin_files(source: Path) -> list[Path]:
    """The Python files in the nearest `assets` folder, or else a golden.py beside the table."""
    source = source.resolve()
    for folder in source.parents[:LEVELS_UP]:
        if (folder / "assets").is_dir():
            return sorted((folder / "assets").rglob("*.py"))
    return list(source.parent.glob("golden.py"))


def _declaration(source: Path, kind: str, name: str) -> str:
    """The C++ source lies in the operator's folder, beside `tests`."""
    tests = next((folder for folder in source.resolve().parents[:LEVELS_UP] if folder.name == "tests"), None)
    pattern, mark = ("*_def.cpp", "OP_ADD") if kind == "kernel" else ("aclnn*.h", f"{name}GetWorkspaceSize")
    for file in sorted(tests.parent.glob(f"op_*/**/{pattern}")) if tests else ():
        text = COMMENT.sub("", read_source(file))
        if mark in text and (kind != "kernel" or _letters(file.stem) == _letters(f"{name}_def")):
            return text
    return ""


def _specs(modules: dict[Path, ast.Module], name: str) -> Iterator[tuple[Path, str]]:
    """A class is registered under `__spec__`, or is named after its operator."""
    for file, module in modules.items():
        spec = _table(module, "__spec__").get(name) or f"{''.join(map(str.capitalize, name.split('_')))}TestSpec"
        if _definition(module, spec):
            yield file, spec


def _registered(
    modules: dict[Path, ast.Module], table: str, method: str, *, kind: str, name: str
) -> Iterator[tuple[Path, str]]:
    """The method of a spec class comes before a function under `table`."""
    for file, spec in _specs(modules, name):
        if _definition(modules[file], f"{spec}.{method}"):
            yield file, f"{spec}.{method}"
    for file, module in modules.items():
        function = _table(module, table).get(kind, {}).get(name)
        if function:
            yield file, function


def _table(module: ast.Module, name: str) -> dict[str, Any]:
    node = _definition(module, name)
    try:
        return dict(literal_of(node.value)) if isinstance(node, ast.Assign) else {}
    except (ValueError, TypeError):
        raise InputError(f"{name} in the golden's file is not a literal dict") from None


def _definition(module: ast.Module, dotted: str) -> ast.stmt | None:
    """The last statement that defines a name, or a member of a class."""
    owner, _, name = dotted.rpartition(".")
    scope = _definition(module, owner) if owner else module
    if not isinstance(scope, ast.Module | ast.ClassDef):
        return None
    for node in reversed(scope.body):
        match node:
            case ast.FunctionDef(name=defined) | ast.ClassDef(name=defined) if defined == name:
                return node
            case ast.Assign(targets=[ast.Name(id=defined)], value=value) if defined == name:
                return _aliased(module, value) or node if owner else node
    bases = scope.bases if isinstance(scope, ast.ClassDef) else []
    inherited = (_definition(module, f"{base.id}.{name}") for base in bases if isinstance(base, ast.Name))
    return next(filter(None, inherited), None)


def _aliased(module: ast.Module, value: ast.expr) -> ast.stmt | None:
    """The function behind `golden = function` or `golden = staticmethod(function)`."""
    match value:
        case ast.Name(id=name) | ast.Call(func=ast.Name(id="staticmethod"), args=[ast.Name(id=name)]):
            return _definition(module, name)
    return None


def _words_in(module: ast.Module) -> Iterator[str]:
    for node in ast.walk(module):
        match node:
            case ast.arg(arg=word) | ast.Constant(value=str(word)):
                yield word


def _letters(name: str) -> str:
    """This is the same for `labelSmoothing` and `label_smoothing`."""
    return name.replace("_", "").lower()
