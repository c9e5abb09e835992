"""A case's reference: on the case's inputs for a golden, and on altered ones for a diagnosis."""

from dataclasses import dataclass

import numpy as np

from npuverify.bundle.model import tolerance_on_platform
from npuverify.cases.model import Case
from npuverify.core.errors import InputError
from npuverify.core.joining import InMemory, Reserve
from npuverify.core.precision import Precision
from npuverify.core.target import Target
from npuverify.operators.interface import Inputs
from npuverify.run.generate.answers import Outputs, outputs_in, outputs_of
from npuverify.run.generate.blocks import Ranges
from npuverify.run.generate.targets import make_target, with_copies


@dataclass(frozen=True)
class Reference:
    """Its methods run the user's code. They take the inputs in their stored dtypes, and pass over derived ones."""

    case: Case

    def outputs(self, inputs: Inputs, *, is_checked: bool = True) -> Outputs:
        with self.case.wrap_user_errors(), np.errstate(all="ignore"):
            return outputs_of(self.case, self._own(inputs), is_checked=is_checked)

    def evaluate(self, inputs: Inputs) -> dict[str, np.ndarray]:
        """Each output's values alone, floats as float64."""
        outputs = self.outputs(inputs, is_checked=False)
        with self.case.wrap_user_errors():
            return outputs.values()

    def expected_in(self, block: Ranges, inputs: Inputs) -> dict[str, Target]:
        """The inputs are cut to the block. It runs in a thread, so its caller must be inside `wrap_user_errors`."""
        return self._targets(outputs_in(block, self.case, inputs), inputs, self.case.precision, InMemory)

    def targets(
        self, outputs: Outputs, inputs: Inputs, precision: Precision, reserve: Reserve = InMemory
    ) -> dict[str, Target]:
        """Each output with its bound, for a kernel of this precision on the case's platform."""
        with self.case.wrap_user_errors(), np.errstate(all="ignore"):
            return self._targets(outputs, inputs, precision, reserve)

    def _targets(self, outputs: Outputs, inputs: Inputs, precision: Precision, reserve: Reserve) -> dict[str, Target]:
        targets = {}
        for name, answer in outputs.answers(precision, self.case.platform, reserve).items():
            saturates = bool(tolerance_on_platform(self.case, name).saturate)
            targets[name] = make_target(name, outputs.by_name[name], answer, inputs=inputs, saturates=saturates)
            if outputs.recording and name in outputs.recording.results:
                targets[name] = with_copies(targets[name], answer.expected.value, outputs.recording)
        return targets

    def _own(self, inputs: Inputs) -> Inputs:
        """A function takes any shape that it can. A class is one problem, at one shape."""
        specs = self.case.input_specs
        if not self.case.operator.is_function and any(inputs[name].shape != specs[name].shape for name in specs):
            raise InputError(f"{self.case.operator.name} takes its inputs only in the shapes that it declares")
        return {name: inputs[name] for name in specs}
