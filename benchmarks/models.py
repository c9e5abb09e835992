"""What `watch` costs beside a plain float64 forward pass, and whether `replay` needs more memory for more calls.

    python benchmarks/models.py watch [MODEL [TOKENS]]    # needs transformers, and downloads the model
    python benchmarks/models.py replay [CALLS]

Times are CPU seconds, so that they mean something on a busy machine. Set OMP_NUM_THREADS=1 and NPUVERIFY_THREADS=1.
"""

import copy
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import npuverify as nv

TEXT = "A model that gives wrong tokens has one call that is wrong, and all the others only pass its error on. "


def seconds(run):
    start = time.process_time()
    run()
    return time.process_time() - start


def watch(name="distilbert/distilgpt2", tokens="128"):
    """It also plants a fault, a lost block of 16 terms in one product, and fails unless that module alone is named."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    ids = AutoTokenizer.from_pretrained(name)(TEXT * int(tokens), return_tensors="pt").input_ids[:, : int(tokens)]
    trusted = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    wide = copy.deepcopy(trusted).double()
    plain = min(seconds(lambda: wide(ids)) for _ in range(3))
    print(f"{name}, {tokens} tokens: a float64 forward pass takes {plain:.2f} s", flush=True)
    is_right = True
    for dtype in (torch.float32, torch.bfloat16):
        model = copy.deepcopy(trusted).to(dtype)
        own = seconds(lambda model=model: model(ids))
        with nv.watch(model) as seen:
            cost = seconds(lambda model=model: model(ids)) - own
        print(f"{dtype}: watching adds {cost:.1f} s, {cost / plain:.1f} times that. {seen}", flush=True)

        products = [path for path, module in model.named_modules() if "mlp" in path and hasattr(module, "weight")]
        culprit = products[len(products) // 2]
        model.get_submodule(culprit).register_forward_pre_hook(
            lambda _, args: torch.nn.functional.pad(args[0][..., :-16], (0, 16))
        )
        with nv.watch(model, reference=trusted) as faulty:
            model(ids[:, :16])
        failing = [call.name for call in faulty.calls if call.verdict == "fail"]
        print(f"{dtype}: with a fault in {culprit}, these fail: {failing}", flush=True)
        is_right &= seen.passed and failing == [culprit]
    return not is_right


def write_dump(folder, calls):
    """Each call is a SiLU of 256 KiB, with files of its own."""
    (folder / "dump_tensor_data").mkdir(parents=True)
    data = {}
    for number in range(calls):
        name = f"Functional.silu.{number}.forward"
        x = torch.randn(64, 1024)
        data[name] = {"input_kwargs": {}}
        for key, tensor in (("input_args", x), ("output", torch.nn.functional.silu(x))):
            file = f"{name}.{key}.0.pt"
            torch.save(tensor, folder / "dump_tensor_data" / file)
            data[name][key] = [{"type": "torch.Tensor", "dtype": "torch.float32", "shape": x.shape, "data_name": file}]
    (folder / "dump.json").write_text(json.dumps({"task": "tensor", "level": "L1", "data": data}, indent=1))


def replay(calls="200"):
    for count in (int(calls), 10 * int(calls)):
        with tempfile.TemporaryDirectory() as folder:
            write_dump(Path(folder), count)
            process = subprocess.Popen([sys.executable, "-m", "npuverify", "replay", folder], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
        took = usage.ru_utime + usage.ru_stime
        print(f"{count:,} calls, {count / 2:,.0f} MiB: {usage.ru_maxrss / 1024:.0f} MiB at the peak, {took:.0f} s")
        if status:
            return 1
    return 0


if __name__ == "__main__":
    with torch.no_grad():
        sys.exit({"watch": watch, "replay": replay}[sys.argv[1]](*sys.argv[2:]))
