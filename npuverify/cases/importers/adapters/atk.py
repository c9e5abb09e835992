"""The executors of ATK, run on a CPU with stand-ins for ATK and for the device's libraries."""

from __future__ import annotations

import logging
import pkgutil
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from npuverify.cases.importers.adapters.absent import standing_in
from npuverify.cases.importers.adapters.code import members_of, run_file
from npuverify.cases.importers.adapters.torch_names import check_is_tensor_function
from npuverify.cases.inputs import generators_restored
from npuverify.core.arrays import is_tensor
from npuverify.core.errors import InputError
from npuverify.core.pytorch import import_torch
from npuverify.recording.tape import mapped

PACKAGES = ("atk", "torch_npu")


class Executor:
    """An executor's `init_by_input_data` may rewrite the inputs, and may note things for the call that follows."""

    def __init__(
        self, file: Path, *, api_type: str, api_name: str, tuples: Collection[str] = (), hints: Collection[str] = ()
    ) -> None:
        """`tuples` names the arguments that ATK passes as tuples, and `hints` those of the dtype `non_param`."""
        self.tuples = tuples
        self.hints = hints
        self.api_name = api_name
        with _in_place_of_atk() as registered:
            self.code = run_file(file.resolve())
        if api_type not in registered:
            raise InputError(f"{self.code.path} registers no executor {api_type!r}")
        self.executor_class = registered[api_type]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The kernel gets the inputs as they are, rewritten already. So this time only copies are rewritten."""
        with self._running():
            copies = self._data(_copied(list(args)), _copied(kwargs))
            with generators_restored("torch"):
                executor = self._new()
                with suppress(AttributeError, LookupError):  # It may trip over what it has made None or taken out.
                    executor.init_by_input_data(copies)
            kept = {name: value for name, value in kwargs.items() if name in copies.kwargs}
            return self._result(executor, self._data(args, kept))

    def prepare(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The tensors as the executor leaves them. The case holds the other arguments, so they must stay."""
        before = _by_name(InputDataset(_copied(list(args)), _copied(kwargs)))
        tensors = {}
        for name, value in self.rewritten(*args, **kwargs).items():
            if any(map(is_tensor, members_of(value))):
                tensors[name] = value
            elif repr(members_of(value)) != repr(members_of(before.get(name))):
                raise InputError(f"the executor changes {name} from {before.get(name)} to {value}")
        return tensors

    def rewritten(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Every argument as the executor leaves it. A named one that it deletes stays, since the device needs it."""
        data = self._data(args, kwargs)
        with self._running():
            self._new().init_by_input_data(data)
        return _by_name(InputDataset(data.args, kwargs | data.kwargs))

    def as_in_atk(self, /, *args: Any, **kwargs: Any) -> Any:
        """The result for inputs that have not been rewritten yet."""
        data = self._data(args, kwargs)
        with self._running():
            executor = self._new()
            executor.init_by_input_data(data)
            return self._result(executor, data)

    def _result(self, executor: Any, data: InputDataset) -> Any:
        """Some executors read a hint. Others pass all their arguments on to torch, which takes none."""
        try:
            return executor(data, True)
        except TypeError as error:
            if not any(repr(name) in str(error) for name in self.hints):
                raise
        kwargs = {name: value for name, value in data.kwargs.items() if name not in self.hints}
        return executor(InputDataset(data.args, kwargs), True)

    @contextmanager
    def _running(self) -> Iterator[None]:
        with self.code.running(), _in_place_of_atk():
            yield

    def _new(self) -> Any:
        config = SimpleNamespace(name=self.api_name, id=0, outputs=None)
        task = SimpleNamespace(case_config=config, name="cpu", backend="cpu", device_id=0, output_info_list=None)
        return self.executor_class(task)

    def _data(self, args: Sequence[Any], kwargs: dict[str, Any]) -> InputDataset:
        def passed(name: str, value: Any) -> Any:
            return tuple(value) if name in self.tuples and isinstance(value, list) else value

        return InputDataset(
            args=[passed(f"arg{position}", value) for position, value in enumerate(args)],
            kwargs={name: passed(name, value) for name, value in kwargs.items()},
        )


def _by_name(data: InputDataset) -> dict[str, Any]:
    return {f"arg{position}": value for position, value in enumerate(data.args)} | data.kwargs


def _copied(value: Any) -> Any:
    return mapped(value, is_tensor, lambda tensor: tensor.clone())


@contextmanager
def _in_place_of_atk() -> Iterator[dict[str, Any]]:
    """Stand in for ATK, and collect the executors that are registered meanwhile."""
    import_torch("an executor")  # This comes first, since torch looks for torch_npu when it is imported.
    registered: dict[str, Any] = {}

    def register(*names: str) -> Callable[[Any], Any]:
        def note(executor: Any) -> Any:
            for name in names:
                if issubclass(executor, BaseApi) or name not in registered:  # The device's may have the same name.
                    registered[name] = executor
            return executor

        return note

    known = {each.__name__: each for each in (InputDataset, BaseApi, FunctionApi, OpsDataset, Logger, register)}
    with standing_in(PACKAGES, known):
        yield registered


# Executors import the following classes from ATK by these names.
@dataclass
class InputDataset:
    args: list[Any]
    kwargs: dict[str, Any]


class BaseApi:
    def __init__(self, task_result: Any) -> None:
        self.task_result = task_result
        self.api_name = task_result.case_config.name
        self.name = "cpu"
        self.device = "cpu"
        self.device_id = 0
        self.output = None

    def init_by_input_data(self, input_data: InputDataset) -> None:
        """Most executors leave the inputs as they are."""

    def change_data_dtype(self, data: Any, old: Any, new: Any) -> Any:
        """Cast each tensor of one dtype to another, also inside lists and dicts."""
        if isinstance(data, dict):
            return {key: self.change_data_dtype(item, old, new) for key, item in data.items()}
        if isinstance(data, list | tuple):
            return [self.change_data_dtype(item, old, new) for item in data]
        return data.to(new) if is_tensor(data) and data.dtype == old else data


class FunctionApi(BaseApi):
    def __call__(self, input_data: InputDataset, with_output: bool = False) -> Any:
        check_is_tensor_function(self.api_name)
        return pkgutil.resolve_name(self.api_name)(*input_data.args, **input_data.kwargs)


class OpsDataset:
    @staticmethod
    def seed_everything(seed: int = 0) -> None:
        random.seed(seed)
        np.random.seed(seed)
        import_torch("an executor").manual_seed(seed)


class Logger:
    def get_logger(self) -> logging.Logger:
        return logging.getLogger("atk")
