"""What an executor imports from ATK, and from the device's libraries, as far as its CPU side needs it."""

import logging
import pkgutil
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from npuverify.cases.importers.adapters.absent import standing_in
from npuverify.cases.importers.adapters.torch_names import check_is_tensor_function
from npuverify.core.arrays import is_tensor
from npuverify.core.pytorch import import_torch

PACKAGES = ("atk", "torch_npu")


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
        """Casts each tensor of one dtype to another, also inside lists and dicts."""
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


@contextmanager
def in_place_of_atk() -> Iterator[dict[str, Any]]:
    """Gives the classes that are registered meanwhile."""
    import_torch("an executor")  # first, since it looks for torch_npu when it is imported
    registered: dict[str, Any] = {}

    def register(*names: str) -> Callable[[Any], Any]:
        def note(executor: Any) -> Any:
            for name in names:
                if issubclass(executor, BaseApi) or name not in registered:  # that of the device may have its name
                    registered[name] = executor
            return executor

        return note

    known = {each.__name__: each for each in (InputDataset, BaseApi, FunctionApi, OpsDataset, Logger, register)}
    with standing_in(PACKAGES, known):
        yield registered
