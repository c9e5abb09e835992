"""What a case needs in memory and on disk, known before any of it is made."""

from npuverify.cases.inputs import is_made_in_pieces
from npuverify.cases.model import Case
from npuverify.core import words
from npuverify.core.errors import InputError
from npuverify.core.machine import physical_memory
from npuverify.core.threads import thread_count
from npuverify.run.generate.blocks import blocks_of

MAX_TENSOR_BYTES = 64 << 30
WIDENED_COPIES = 8  # float64 arrays that estimating a bound, or the reference of a block, holds at once


def stored_bytes(case: Case) -> int:
    """The inputs, and each output as a float32 value and a float32 bound."""
    outputs = (8 * spec.size if spec.type.is_float else spec.nbytes for spec in case.declared_output_specs.values())
    return sum(spec.nbytes for spec in case.input_specs.values()) + sum(outputs)


def memory_needed(case: Case) -> int:
    """The bytes that writing the case's bundle takes."""
    blocks = blocks_of(case)
    if blocks is None:
        return _memory_for_whole(case)
    inputs = case.input_specs
    in_block = sum(blocks.largest.spec_of(spec).size for spec in (inputs | case.declared_output_specs).values())
    at_once = min(thread_count(), blocks.count)
    whole = [name for name in inputs if not (blocks.are_stretches_of(inputs[name]) and is_made_in_pieces(case, name))]
    in_blocks = 8 * WIDENED_COPIES * in_block * at_once + sum(inputs[name].nbytes for name in whole)
    return min(in_blocks, _memory_for_whole(case))


def _memory_for_whole(case: Case) -> int:
    if case.operator.widen_inputs:
        return 8 * WIDENED_COPIES * sum(spec.size for spec in (case.input_specs | case.declared_output_specs).values())
    return stored_bytes(case)


def check_memory(case: Case, *, in_blocks: bool = True) -> None:
    """Without `in_blocks`, the whole bundle must fit."""
    with case.with_error_location():
        for name, spec in (case.input_specs | case.declared_output_specs).items():
            if spec.nbytes > MAX_TENSOR_BYTES:
                raise InputError(
                    f"{name} would be {spec}, {words.size(spec.nbytes)}. Accepted: tensors of up to "
                    f"{words.size(MAX_TENSOR_BYTES)}. `npuverify plan` takes any shape"
                )
        _check_fits(memory_needed(case) if in_blocks else _memory_for_whole(case))


def check_memory_to_emulate(case: Case) -> None:
    """The emulator holds every tensor, however the golden was made."""
    with case.with_error_location():
        _check_fits(case.tensor_bytes)


def _check_fits(needed: int) -> None:
    if needed > physical_memory():
        raise InputError(f"needs {words.size(needed)} of memory; this machine has {words.size(physical_memory())}")


def disk_needed(case: Case) -> int:
    return stored_bytes(case) + case.tensor_bytes
