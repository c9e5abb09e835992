"""A problem of KernelBench as a reference, and a solution to it as a kernel. Both are built as KernelBench does it."""

import ast
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from npuverify.core.arrays import is_tensor
from npuverify.core.dtypes import is_float
from npuverify.core.errors import InputError
from npuverify.core.pytorch import import_torch
from npuverify.operators.call import Call, TensorForm
from npuverify.operators.user_code import UserFile

SEED = 42  # KernelBench's default
PURPOSE = "a problem of KernelBench"


class KernelBenchProblem:
    """A problem as a reference. Its weights are no inputs, since a solution may derive its own from them."""

    def __init__(self, file: Path, *, inputs: Sequence[str] = (), sizes: Mapping[str, Any] | None = None) -> None:
        """`inputs` names what `get_inputs` returns. `sizes` replace the file's global variables of those names."""
        import_torch(PURPOSE)
        self.inputs = inputs
        self.code = UserFile(file.resolve(), partial(_ResizingLoader, sizes or {}))

    def __call__(self, /, **arguments: Any) -> Any:
        return self._forward(None, **arguments)

    def for_case(self, call: Call) -> Callable[..., Any]:
        """Its weights are rounded to the case's dtype, also where the inputs arrive wider."""
        dtypes = [form.dtype or call.dtype for form in call.arguments.values() if isinstance(form, TensorForm)]
        return partial(self._forward, getattr(import_torch(PURPOSE), next(filter(is_float, dtypes), ""), None))

    def _forward(self, stored_as: Any, /, **arguments: Any) -> Any:
        ordered = self._ordered(arguments)
        dtype = _float_dtype(ordered)
        with self.code.running(), import_torch(PURPOSE).no_grad(), ThreadPoolExecutor(1) as unrecorded:
            # The recording does not see another thread, so it takes the weights as constants.
            building = unrecorded.submit(lambda: self.built(self.code.module.Model, stored_as).to(dtype=dtype))
            return building.result()(*ordered)

    def prepare(self, /, **arguments: Any) -> dict[str, Any]:
        with self.code.running():
            return {name: value for name, value in zip(self.inputs, self.code.module.get_inputs()) if is_tensor(value)}

    def solution(self, model_class: Any) -> Callable[..., Any]:
        """A `ModelNew` as a function of the case's arguments. It runs on the accelerator, if torch has one."""
        torch = import_torch(PURPOSE)
        device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else "cpu"

        def launch(**arguments: Any) -> Any:
            ordered = [value.to(device) if is_tensor(value) else value for value in self._ordered(arguments)]
            with torch.no_grad():
                return _with_same_weights(self, model_class, _float_dtype(ordered), device)(*ordered)

        return launch

    def built(self, model_class: Any, dtype: Any = None) -> Any:
        """The model stays in training mode, as in KernelBench."""
        torch = import_torch(PURPOSE)
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(SEED)
            arguments = self.code.module.get_init_inputs()
            torch.default_generator.manual_seed(SEED)
            return model_class(*arguments).to(dtype=dtype)

    def _ordered(self, arguments: Mapping[str, Any]) -> list[Any]:
        """The arguments go by position, since a solution may have other names for them."""
        if arguments.keys() != set(self.inputs):
            raise InputError(f"the case has {', '.join(arguments)}. Accepted: the problem's {', '.join(self.inputs)}")
        return [arguments[name] for name in self.inputs]


def assigned_in(statement: ast.stmt) -> list[str]:
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return [node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]


@lru_cache(maxsize=1)
def _with_same_weights(problem: KernelBenchProblem, model_class: Any, dtype: Any, device: Any) -> Any:
    """The seed gives it the weights of `Model` if it draws the same random numbers. Else they are copied by name."""
    torch = import_torch(PURPOSE)

    class Draws(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined]
        """It notes the state of the generator after each call that draws."""

        def __init__(self) -> None:
            super().__init__()
            self.states: set[bytes] = set()

        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            before = torch.get_rng_state()
            result = function(*args, **(kwargs or {}))
            if not torch.equal(before, after := torch.get_rng_state()):
                self.states.add(after.numpy().tobytes())
            return result

    with Draws() as wanted:
        reference = problem.built(problem.code.module.Model, dtype)
    with Draws() as drawn:
        model = problem.built(model_class, dtype)
    if not wanted.states <= drawn.states:
        shapes = {name: weight.shape for name, weight in model.state_dict().items()}
        lacking = [
            f"{name} of shape {list(weight.shape)}"
            for name, weight in reference.named_parameters()
            if shapes.get(name) != weight.shape
        ]
        if lacking:
            raise InputError(
                f"{model_class.__name__} cannot get the weights of Model: it draws other random numbers, and has no "
                f"{lacking[0]}. Accepted: the same layers in the same order, or the same names and shapes"
            )
        model.load_state_dict(reference.state_dict(), strict=False)
    return model.to(device)


def _float_dtype(arguments: Sequence[Any]) -> Any:
    """KernelBench casts the model to the dtype of its inputs."""
    return next((value.dtype for value in arguments if is_tensor(value) and value.is_floating_point()), None)


class _ResizingLoader(SourceFileLoader):
    """It sets each size right after the file does, so that whatever the file works out from it follows."""

    def __init__(self, sizes: Mapping[str, Any], name: str, path: str) -> None:
        super().__init__(name, path)
        self.sizes = sizes

    def source_to_code(self, data: bytes, path: str) -> CodeType:  # type: ignore[override]
        body = []
        for statement in ast.parse(data, path).body:
            changes = [f"{name} = {self.sizes[name]!r}" for name in assigned_in(statement) if name in self.sizes]
            body += [statement, *ast.parse("\n".join(changes)).body]
        return compile(ast.Module(body, []), path, "exec", dont_inherit=True)
