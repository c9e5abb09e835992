"""A golden.py of cann-bench that has a `get_input`, which may take attributes that the golden does not."""

from pathlib import Path
from typing import Any

from npuverify.cases.importers.adapters.code import keywords_for, run_file


class Golden:
    def __init__(self, file: Path, *, function: str, inputs: list[str]) -> None:
        """`inputs` names the tensors, in the order in which `get_input` returns them."""
        self.inputs = inputs
        self.code = run_file(file.resolve())
        self.golden = getattr(self.code.module, function)
        self.get_input = self.code.module.get_input

    def __call__(self, /, **arguments: Any) -> Any:
        with self.code.running():
            return self.golden(**keywords_for(self.golden, arguments))

    def prepare(self, /, **arguments: Any) -> dict[str, Any]:
        with self.code.running():
            returned = self.get_input(**keywords_for(self.get_input, arguments))
        return dict(zip(self.inputs, returned if isinstance(returned, list | tuple) else [returned]))
