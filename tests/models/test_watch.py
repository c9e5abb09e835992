"""Watching a live model. Other classes on the CPU stand in for a device."""

import copy
import gc
import json
import weakref
from collections import defaultdict, deque, namedtuple
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest
from support import need, undiagnosed

import npuverify as nv

torch = need("torch")
nn = torch.nn
Pair = namedtuple("Pair", "total held")


class Cache:
    def __init__(self):
        self.rows, self.length = [], 0


@dataclass(slots=True)
class Result:
    hidden: torch.Tensor
    cache: Cache


class Memory(nn.Module):
    """Its parent calls `store`, which is no call of a module."""

    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.ones(3, 8))

    def store(self, x):
        self.last.copy_(x)


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.memory, self.calls = nn.Linear(8, 8), Memory(), 0
        self.register_buffer("table", torch.randn(8))

    def forward(self, x, *, cache, scale=1.0):
        self.calls += 1
        y = self.linear(x) * self.table * scale + self.memory.last / self.calls
        self.memory.store(x)
        cache.rows.append(y * 2)
        cache.length += 1
        return {"mixed": y + cache.rows[0]}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.mixer, self.act = Mixer(), nn.ReLU(inplace=True)

    def forward(self, x, cache=None):
        cache = cache or Cache()
        for _ in range(2):
            x = self.mixer(x, cache=cache, scale=0.5)["mixed"] + 1
            self.act(x)
        return Result(x + cache.rows[-1] * cache.length + self.mixer.memory.last, cache)


def models(dtype=torch.float32):
    torch.manual_seed(0)
    trusted = Model().eval()
    return copy.deepcopy(trusted).to(dtype), trusted, torch.randn(3, 8).to(dtype)


def failing(seen):
    return sorted({call.name for call in seen.calls if call.verdict == "fail"})


@pytest.mark.parametrize("is_own", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_right_model_passes_and_is_left_as_it_was(dtype, is_own):
    model, trusted, x = models(dtype)
    unwatched, attributes = copy.deepcopy(model), set(vars(model))
    with torch.inference_mode(is_own), nv.watch(model, reference=None if is_own else trusted) as seen:
        result = model(x, cache=model(x).cache)
    assert seen.passed and seen.first_failure is None, seen
    assert [call.name for call in seen.calls] == (["mixer.linear", "mixer", "act"] * 2 + [""]) * 2
    expected = unwatched(x, cache=unwatched(x).cache)
    torch.testing.assert_close(
        (result.hidden, result.cache.rows, model.state_dict()),
        (expected.hidden, expected.cache.rows, unwatched.state_dict()),
        rtol=0,
        atol=0,
    )
    assert (set(vars(model)), model.mixer.calls, trusted.mixer.calls) == (attributes, 4, 0)


def after_forward(change):
    def plant(module):
        def forward(*args, **kwargs):
            result = type(module).forward(module, *args, **kwargs)
            change(module, args, kwargs)
            return result

        module.forward = forward

    return plant


def calling_mixer(change):
    def plant(model):
        class Changed(Model):
            def __getattr__(self, name):
                found = super().__getattr__(name)
                return Proxy(found) if name == "mixer" else found

        class Proxy:
            def __init__(self, mixer):
                self.mixer, self.memory = mixer, mixer.memory

            def __call__(self, x, **kwargs):
                x, kwargs = change(x, kwargs)
                return self.mixer(x, **kwargs)

        model.__class__ = Changed

    return plant


FAULTS = {
    "a result": ("mixer.linear", lambda module: module.register_forward_hook(lambda *call: call[2] * 1.001)),
    "a weight": ("mixer.linear", lambda module: module.weight[2, 3].add_(0.1)),
    "a table": ("mixer", lambda module: module.table.neg_()),
    "a row of the cache": ("mixer", after_forward(lambda _, args, kwargs: kwargs["cache"].rows[-1][0].add_(1))),
    "a row too many": ("mixer", after_forward(lambda _, args, kwargs: kwargs["cache"].rows.append(args[0] + 0))),
    "the cache's length": ("mixer", after_forward(lambda _, args, kwargs: setattr(kwargs["cache"], "length", 7))),
    "a child's buffer": ("mixer", after_forward(lambda module, *_: module.memory.last[1].zero_())),
    "an input": ("mixer", after_forward(lambda _, args, kwargs: args[0][0].add_(1))),
    "a tensor for a child": ("", calling_mixer(lambda x, kwargs: (x.flip(0), kwargs))),
    "a keyword left out": ("", calling_mixer(lambda x, kwargs: (x, {"cache": kwargs["cache"]}))),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_only_the_module_at_fault_fails(fault, monkeypatch):
    monkeypatch.setattr("npuverify.models.calls.compare", undiagnosed)
    (model, trusted, x), (culprit, plant) = models(), FAULTS[fault]
    with torch.no_grad():
        plant(model.get_submodule(culprit))
        with nv.watch(model, reference=trusted) as seen:
            model(x)
    assert failing(seen) == [culprit] and seen.first_failure.name == culprit and not seen, seen
    assert "skipped" not in {call.verdict for call in seen.calls}


def test_a_fault_below_torch_is_found_with_no_reference_and_reported():
    class WrongProduct(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            return op(*args, **kwargs or {}) + 0.01 if op is torch.ops.aten.addmm.default else op(*args, **kwargs or {})

    model, _, x = models()
    with WrongProduct(), nv.watch(model) as seen:
        model(x)
    assert failing(seen) == ["mixer.linear"] and "FAIL  mixer.linear  Linear" in str(seen)
    assert torch.equal(seen.first_failure.inputs["input"], x)
    assert json.loads(seen.report("json"))["first_failure"] == "mixer.linear" and "autofocus" in seen.report("html")
    with WrongProduct(), nv.watch(model, skip=["*.linear", "lineal"]) as seen:
        model(x)
    assert seen.passed and seen.notes == ["The pattern 'lineal' in `skip` names no module."]


@pytest.mark.parametrize("factor", [1, 1.01])
def test_children_that_only_one_side_calls_are_their_parents_code(factor):
    class Fused(nn.Sequential):
        def forward(self, x):
            return self.helper(x @ self[0].weight.T + self[0].bias) * factor

    trusted = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
    model = Fused(*copy.deepcopy(trusted))
    model.helper = nn.Tanh()
    with nv.watch(model, reference=trusted) as seen:
        model(torch.randn(4, 8))
    assert [call.verdict for call in seen.calls] == ["skipped", "pass" if factor == 1 else "fail"]
    assert seen.passed == (factor == 1)


def test_a_child_may_write_to_a_view_of_its_parents_cache():
    class Writer(nn.Module):
        def forward(self, x, passed):
            self.row.copy_(x.exp())
            passed.add_(x)

    class Owner(nn.Module):
        def forward(self, x):
            self.writer(x, self.passed[1])
            return self.passed * 2

    model = Owner()
    model.writer, model.cache, model.passed = Writer(), torch.zeros(2, 8), torch.ones(2, 8)
    model.writer.row = model.cache[1]
    with nv.watch(model) as seen:
        model(torch.randn(8))
    assert seen.passed, seen


def test_containers_of_every_kind_are_copied_as_they_are():
    class Keeper(nn.Module):
        def forward(self, x, held):
            held.window.append(x * 2)
            held.by_name["new"].append(self.scaled(x))
            return Pair(sum(held.window), held)

        def times(self, factor, x):
            return x * factor * self.gain

    model = Keeper()
    model.gain, model.scaled = nn.Parameter(torch.randn(4)), partial(model.times, 3)
    held = SimpleNamespace(window=deque(maxlen=1), by_name=defaultdict(list))
    held.itself = held
    with nv.watch(model) as seen:
        for _ in range(2):
            model(torch.randn(4), held)
    assert seen.passed and len(held.by_name["new"]) == 2, seen


def test_training_keeps_its_random_numbers_hooks_and_gradients():
    def step(model):
        torch.manual_seed(1)
        model(torch.randn(6, 8)).square().sum().backward()
        return model[0].weight.grad, model.state_dict(), torch.rand(1)

    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))
    collected = []
    model[0].register_forward_hook(lambda *call: collected.append(1) or call[2] + 1)
    model[0].register_forward_pre_hook(lambda _, args: args[0] * 2)
    expected = step(copy.deepcopy(model))
    with nv.watch(model) as seen:
        torch.testing.assert_close(step(model), expected, rtol=0, atol=0)
    assert [call.verdict for call in seen.calls] == ["pass", "pass", "skipped", "pass"] and len(collected) == 2
    assert not seen.passed and seen.first_failure is None and "random" in seen.calls[2].reason


def test_precision_is_declared_as_for_a_function():
    model, x = nn.Softmax(-1), torch.randn(4, 64)
    model.register_forward_hook(lambda *call: call[2].half().float())
    for reference, passed in (
        (nn.Softmax(-1), False),
        (nv.reference(nn.Softmax(-1), precision={"compute": "float16"}), True),
    ):
        with nv.watch(model, reference=reference) as seen:
            model(x)
        assert seen.passed == passed, seen


class Returning(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (lambda x: x + 1, lambda x: None),
        (lambda x: SimpleNamespace(hidden=x + 1), lambda x: SimpleNamespace(other=x - 1)),
        (lambda x: (x + 1).numpy(), lambda x: (x - 1).numpy()),
        (lambda x: SimpleNamespace(ids=x.numpy().argmax()), lambda x: SimpleNamespace(ids=x.numpy().argmin())),
    ],
)
def test_a_result_that_no_bound_has_seen_does_not_pass(right, wrong):
    for function in (right, wrong):
        model = Returning(function)
        with nv.watch(model, reference=Returning(right)) as seen:
            model(torch.arange(4.0))
        assert seen.passed == (function is right), seen


def test_no_tensor_outlives_its_call():
    from npuverify.models.snapshots import _values_in_use

    model, _, x = models()
    gc.collect()
    gc.disable()
    try:
        with torch.no_grad(), nv.watch(model):
            result = weakref.ref(model(x).hidden)
            assert result() is None and not len(_values_in_use)
    finally:
        gc.enable()


def test_errors_and_bad_arguments():
    model, _, x = models()
    with pytest.raises(RuntimeError, match="cannot be multiplied"), nv.watch(model) as seen:
        model(x.T)
    model(x)
    assert not seen.calls and not seen.passed
    with nv.watch(model, reference=nn.Linear(2, 2)) as seen:
        model(x)
    assert not seen.passed and seen.calls[-1].verdict == "skipped"
    for given in ({"model": torch.relu}, {"model": model, "reference": nv.reference(model, platform="none")}):
        with pytest.raises(nv.InputError):
            nv.watch(**given)
