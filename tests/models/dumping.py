"""Dumps as msprobe 26.2 writes them, made without it."""

import json
from pathlib import Path

from support import cli, need

torch = need("torch")


class Dump:
    def __init__(self, folder="dump/step0/rank0", task="tensor"):
        self.folder, self.task, self.data = Path(folder), task, {}
        (self.folder / "dump_tensor_data").mkdir(parents=True)

    def call(self, name, function, *args, wrong=lambda result: result, parameters=None, **kwargs):
        record = {"input_args": self.saved(args, f"{name}.input"), "input_kwargs": self.saved(kwargs, f"{name}.kwargs")}
        result = wrong(function(*args, **kwargs))
        record["output"] = self.saved(result if isinstance(result, tuple) else [result], f"{name}.output")
        self.add(name, record | ({"parameters": self.saved(parameters, f"{name}.parameters")} if parameters else {}))
        return result

    def backward(self, name, result, wrong=lambda gradient: gradient):
        upstream, passed_on = torch.randn_like(result), []
        result.grad_fn.register_hook(lambda gradients, _: passed_on.extend(gradients))
        result.backward(upstream)
        gradients = [None if gradient is None else wrong(gradient) for gradient in passed_on]
        self.add(
            name, {"input": self.saved([upstream], f"{name}.input"), "output": self.saved(gradients, f"{name}.output")}
        )

    def add(self, name, record):
        self.data[name] = record
        (self.folder / "dump.json").write_text(
            json.dumps({"task": self.task, "level": "mix", "dump_data_dir": "/gone", "data": self.data}, indent=1)
        )

    def saved(self, value, name):
        if isinstance(value, list | tuple):
            return [self.saved(item, f"{name}.{place}") for place, item in enumerate(value)]
        if isinstance(value, dict):
            return {key: self.saved(item, f"{name}.{key}") for key, item in value.items()}
        if isinstance(value, torch.dtype | torch.device):
            text = str(value) + ":None" * isinstance(value, torch.device)
            return {"type": f"torch.{type(value).__name__}", "value": text} if ".kwargs." in name else {}
        if not torch.is_tensor(value):
            return None if value is None else {"type": type(value).__name__, "value": value}
        entry = {"type": "torch.Tensor", "dtype": str(value.dtype), "shape": value.shape, "Min": float("-inf")}
        if self.task == "tensor" and value.numel():
            torch.save(value.detach().contiguous(), self.folder / "dump_tensor_data" / f"{name}.pt")
            entry["data_name"] = f"{name}.pt"
        return entry | {"requires_grad": value.requires_grad}


def unwritten_tail(result):
    result.view(-1)[-3:] = 0
    return result


def replay(*options, dump="dump"):
    ran = cli("replay", dump, "--json", "report.json", *options)
    ran.report = json.loads(Path("report.json").read_text())
    ran.verdicts = {call["name"]: call["verdict"] for call in ran.report["calls"]}
    ran.failing = [name for name, verdict in ran.verdicts.items() if verdict == "fail"]
    return ran
