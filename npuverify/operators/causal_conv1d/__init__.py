from npuverify.operators.causal_conv1d import emulator, reference, tiling
from npuverify.operators.interface import Operator, Tensor
from npuverify.operators.keys import Int


class CausalConv1d(Operator):
    """Mamba-2 depthwise causal convolution, with bias and SiLU."""

    name = "causal_conv1d"
    upstream = "CANN ops-transformer 99fbe9b1fd16"
    tile_sizes = ("baseS",)
    widen_inputs = False

    batch = Int(2, least=0)
    dim = Int(48, "channels", least=0)
    seq_len = Int(2100, least=0)
    width = Int(4, "filter taps")

    def inputs(self) -> dict[str, Tensor]:
        return {
            "x": Tensor(batch=self.batch, dim=self.dim, time=self.seq_len),
            "weight": Tensor(dim=self.dim, tap=self.width),
            "bias": Tensor("float16", dim=self.dim),
        }

    def outputs(self) -> dict[str, Tensor]:
        return {"out": Tensor(batch=self.batch, dim=self.dim, time=self.seq_len)}

    reference = reference.reference
    plan = tiling.plan
    step = emulator.step
