"""Every fast path against transformers' own forward pass in float64, one model at a time.

A path may err by a few times what the stock model itself does in the same precision. Nothing is sampled, so no
rounding can turn one token into another.
"""

import copy
import functools

import numpy as np
import pytest
import torch

from hf_diversity.evaluation.rollout import roll_out
from hf_diversity.kernels.buckets import length_buckets
from hf_diversity.kernels.cpu_attention import Attention
from hf_diversity.kernels.cpu_packed_attention import PackedAttention
from hf_diversity.kernels.cpu_pointwise import CrossEntropy, Gelu, RMSNorm, SwiGLU
from hf_diversity.kernels.dropout import CpuMasks, Masks, as_keys
from hf_diversity.models.build import new_model
from hf_diversity.models.options import ModelOptions
from hf_diversity.training import stack as stack_module
from hf_diversity.training.engines import EagerEngine, FusedEngine, VmapEngine
from hf_diversity.training.stack import Stack

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
MARGIN = 8  # times the stock model's own error
SETTINGS = {
    "paper": {"length": 50, "vocab_size": 203},
    "odd sizes": {"num_heads": 3, "hidden_size": 18, "freeze": "mlp"},
    "short rows": {"num_heads": 1, "length": 6},
    "wide heads": {"num_heads": 1, "hidden_size": 64, "num_layers": 1},
    "relative": {"positions": "relative"},
    "uneven rows": {"hidden_size": 64, "length": 44, "uneven": True},
    "llama": {"model_type": "llama", "hidden_size": 64, "length": 44, "uneven": True},
    "grouped queries": {"model_type": "llama", "config_overrides": "num_key_value_heads=2,attention_bias=true"},
    "llama in buckets": {"model_type": "llama", "config_overrides": "hidden_act=relu", "uneven": True},
    "llama with heads of width 6": {"model_type": "llama", "hidden_size": 24, "uneven": True},
    "wide llama": {"model_type": "llama", "hidden_size": 48, "num_heads": 1, "config_overrides": "mlp_bias=true"},
    "encoder": {"model_type": "bert", "num_heads": 16, "num_layers": 1},
    "deep encoder": {"model_type": "bert", "num_heads": 16},
}


def prepare(num_runs, length=22, vocab_size=17, uneven=False, **options):
    """Weights far from their start, so that attention is sharp and no term vanishes."""
    options, generator = ModelOptions(**{"num_layers": 2} | options), torch.Generator().manual_seed(0)
    num_labels = 10 if options.model_type == "bert" else None
    models = [new_model(options, seed, vocab_size, length, num_labels) for seed in range(num_runs)]
    for weight in (weight for model in models for weight in model.parameters()):
        weight.data += 0.1 * torch.randn(weight.shape, generator=generator)
    batch = {"input_ids": torch.randint(vocab_size, (num_runs, 13, length), generator=generator)}
    ends = 3 + (torch.rand(num_runs, 13, 1, generator=generator) ** 3 * (length - 2)).long()
    is_padding = torch.arange(length) >= ends
    if num_labels:
        batch["attention_mask"] = is_padding[:, :, None, None] * -1e9
        batch["labels"] = torch.randint(num_labels, (num_runs, 13), generator=generator)
    elif uneven:
        batch["labels"] = batch["input_ids"].masked_fill(is_padding | (torch.arange(length) < ends // 2), -100)
        batch["labels"][:, 4] = -100
    return models, batch


def only(batch, index):
    return {name: rows[index : index + 1] for name, rows in batch.items()}


def stock(model, batch, dtype):
    """One run's logits, loss and gradients."""
    model, input_ids = copy.deepcopy(model).to(torch.promote_types(dtype, torch.float32)), batch["input_ids"][0]
    mask = batch["attention_mask"][0, :, 0, 0] == 0 if "attention_mask" in batch else None
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        logits = model(input_ids=input_ids, attention_mask=mask).logits.to(model.dtype)
    labels = batch.get("labels", batch["input_ids"])[0]
    if labels.ndim == 2:
        logits, labels = logits[:, :-1], labels[:, 1:]
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
    loss.backward()
    grads = {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}
    return {"logits": logits.detach(), "loss": loss.detach()} | grads


def errors(found, exact):
    """Relative, with a floor, since a key's bias has no gradient but rounding."""
    floor = 1e-2 * max(exact[name].norm() for name in exact.keys() - {"logits", "loss"})
    return {name: (found[name].cpu() - exact[name]).norm() / (exact[name].norm() + floor) for name in found}


def assert_stock(models, batch, losses, grads, dtype, logits=None):
    for index, model in enumerate(models):
        exact = stock(model, only(batch, index), torch.float64)
        allowed = MARGIN * max(errors(stock(model, only(batch, index), dtype), exact).values())
        assert allowed < (0.5 if dtype == torch.bfloat16 else 1e-3)  # or the comparison would say nothing
        found = {name: grads[name][index] for name in exact.keys() - {"logits", "loss"}} | {"loss": losses[index]}
        for name, error in errors(found | ({} if logits is None else {"logits": logits[index]}), exact).items():
            assert error <= allowed, name


def forced_logits(stack, batch):
    """A classifier's logits, or those of a roll-out that is fed the batch's tokens."""
    tokens = batch["input_ids"].to(stack.device)
    if "attention_mask" in batch:
        bias = batch["attention_mask"].to(stack.device)
        return stack.apply(
            lambda model, tokens, bias: (model(input_ids=tokens, attention_mask=bias).logits,), tokens, bias
        )[0]
    rest = tokens[..., 1:]
    return stack.apply(lambda model, first, rest: roll_out(model, first, rest, True, rest), tokens[..., :1], rest)[1]


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(
    ("device", "num_runs"), [(CPU, 1), (CPU, 2), pytest.param(GPU, 3, marks=needs_gpu)], ids=["eager", "stacked", "gpu"]
)
def test_gradients_and_logits_are_the_stock_models(setting, device, num_runs):
    models, batch = prepare(num_runs, **SETTINGS[setting])
    stack = Stack(copy.deepcopy(models), device)
    fused = device == GPU and setting in ("paper", "short rows")
    assert isinstance(stack.engine, FusedEngine if fused else EagerEngine if num_runs == 1 else VmapEngine)
    stack.gradients({name: rows.flip(0, 1) for name, rows in batch.items()}, 1)  # a GPU records another batch
    dtype = torch.float32 if device == CPU else torch.bfloat16
    assert_stock(models, batch, *stack.gradients(batch, 2), dtype, forced_logits(stack, batch))
    if fused:  # its kernels serve only the roll-outs that are not forced
        prompts = batch["input_ids"][..., :-1].to(GPU)
        last = stack.apply(functools.partial(roll_out, greedy=True), prompts, prompts[..., :1])[1][:, :, 0].cpu()
        exact, low = (stock(models[0], batch, dtype)["logits"][:, -1] for dtype in (torch.float64, torch.bfloat16))
        assert (last[0] - exact).norm() <= MARGIN * (low - exact).norm()


@pytest.mark.parametrize("setting", ["short rows", "grouped queries"])
@pytest.mark.parametrize(("device", "num_runs"), [(CPU, 1), (CPU, 2), pytest.param(GPU, 2, marks=needs_gpu)])
def test_the_precision_can_be_chosen(setting, device, num_runs):
    models, batch = prepare(num_runs, **SETTINGS[setting])
    full, low = (Stack(copy.deepcopy(models), device, bf16=bf16).gradients(batch, 1) for bf16 in (False, True))
    assert_stock(models, batch, *full, torch.float32)
    assert_stock(models, batch, *low, torch.bfloat16)
    with pytest.raises(AssertionError):
        assert_stock(models, batch, *low, torch.float32)


@pytest.mark.parametrize("device", [CPU, pytest.param(GPU, marks=needs_gpu)])
def test_a_model_that_cannot_stack_trains_alone(device):
    models, batch = prepare(1, model_type="mamba", num_layers=1, uneven=True)
    stack = Stack(copy.deepcopy(models), device, bf16=False)
    assert isinstance(stack.engine, EagerEngine)
    assert_stock(models, batch, *stack.gradients(batch, 1), torch.float32, forced_logits(stack, batch))


@pytest.mark.parametrize(
    "change", ["activation_function=relu", "n_inner=64", "tie_word_embeddings=true", "attn_pdrop=0.1"]
)
def test_the_fused_kernels_take_only_the_gpt2_that_they_compute(change):
    assert FusedEngine.takes(prepare(1)[0][0])
    assert not FusedEngine.takes(prepare(1, config_overrides=change)[0][0])


def test_the_fused_engine_gives_a_task_the_whole_model():
    pytest.importorskip("triton")
    models, batch = prepare(2)
    engine = FusedEngine(models[0], Stack(models, CPU).weights)
    (logits,) = engine.apply(lambda model, tokens: (model(input_ids=tokens[:, :-1]).logits,), batch["input_ids"])
    torch.testing.assert_close(logits[1], models[1](batch["input_ids"][1, :, :-1]).logits)


@needs_gpu
@pytest.mark.parametrize("setting", ["relative", "encoder", "llama"])
def test_the_compiled_stack(setting, monkeypatch):
    monkeypatch.setattr(stack_module, "STEPS_WORTH_COMPILING", 0)
    models, batch = prepare(2, **SETTINGS[setting])
    assert_stock(models, batch, *Stack(copy.deepcopy(models), GPU).gradients(batch, 1), torch.bfloat16)


@needs_gpu
def test_a_fused_run_is_the_same_to_the_bit_in_any_stack():
    models, batch = prepare(3, **SETTINGS["paper"])
    _, stacked = Stack(copy.deepcopy(models), GPU).gradients(batch, 1)
    _, alone = Stack(models[2:], GPU).gradients(only(batch, 2), 1)
    assert all(torch.equal(stacked[name][2], alone[name][0]) for name in alone)


def test_the_gpu_kernels_under_tritons_interpreter(shell):
    pytest.importorskip("triton", minversion="3.7")
    assert "agree" in shell("python", __file__, TRITON_INTERPRET="1").stdout


@pytest.mark.parametrize("device", [CPU, pytest.param(GPU, marks=needs_gpu)])
def test_dropout_follows_the_seed_the_step_and_the_process(device):
    models, batch = prepare(1, dropout=0.3, num_layers=1)
    stack = Stack(models * 3, device, seeds=[5, 6, 5])
    batch = {"input_ids": batch["input_ids"].repeat(3, 1, 1)}
    first, later, other, again = (stack.gradients(batch, *when)[0].tolist() for when in [(1,), (2,), (1, 1), (1,)])
    assert first == again
    assert first[0] == pytest.approx(first[2], abs=1e-6)
    assert min(abs(first[0] - loss) for loss in (first[1], later[0], other[0])) > 1e-4


@pytest.mark.parametrize("setting", ["relative", "uneven rows", "llama", "wide heads", "deep encoder"])
@pytest.mark.parametrize("device", [CPU, pytest.param(GPU, marks=needs_gpu)])
def test_a_run_has_the_same_dropout_alone_and_in_a_stack(setting, device):
    models, batch = prepare(2, **SETTINGS[setting], dropout=0.3)
    _, stacked = Stack(copy.deepcopy(models), device, seeds=[7, 8], bf16=False).gradients(batch, 1)
    for fast in (True, False):
        _, alone = Stack(models[1:], CPU, fast, seeds=[8]).gradients(only(batch, 1), 1)
        for name, grad in alone.items():
            torch.testing.assert_close(grad[0], stacked[name][1].cpu(), atol=1e-5, rtol=1e-3, msg=name)


def test_a_stack_with_dropout_compiles_to_one_graph(monkeypatch):
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, fullgraph=True, backend="eager"))
    models, batch = prepare(2, model_type="llama", num_layers=1, dropout=0.3)
    plain, compiled = Stack(models, CPU), VmapEngine(models[0], Stack(models, CPU).weights, CPU, False, True)
    given = {"input_ids": batch["input_ids"]}, batch["input_ids"], torch.ones(2, 13, 22)
    for keys in (as_keys([3**20, 5**13]), as_keys([7**11, 11**9])):
        torch.testing.assert_close(compiled.gradients(*given, keys), plain.engine.gradients(*given, keys))


def test_dropout_masks_are_as_good_as_independent():
    masks, drawn = Masks(CPU), []
    for key in as_keys(np.random.default_rng(0).integers(2**62, size=2).tolist()):
        masks.begin(key)
        drawn += [masks.draw((100, 99, 101), 0.1) for _ in range(2)]
    assert drawn[0].unique().tolist() == pytest.approx([0, 1 / 0.9])
    first, *others = (mask == 0 for mask in drawn)
    assert first.float().mean() == pytest.approx(0.1, abs=1e-3)
    for other in (*others, *(first.roll(1, axis) for axis in range(3))):
        assert (first & other).float().mean() == pytest.approx(0.01, abs=4e-4)
    for axis, size in enumerate(first.shape):
        assert first.sum(axis).float().var() == pytest.approx(size * 0.1 * 0.9, rel=0.06)


@pytest.mark.parametrize("shape", [(5,), (11, 3, 7, 7)])
def test_the_cpus_masks_are_the_plain_ones(shape):
    plain, fast = Masks(CPU), CpuMasks(CPU)
    for masks in (plain, fast):
        masks.begin(as_keys([12_345])[0])
    assert torch.equal(plain.draw(shape, 0.3), fast.draw(shape, 0.3))
    in_lanes = fast.draw_in_lanes((11, 3, 5), 0.3, 4).movedim(-1, 1).reshape(12, 3, 5)
    assert torch.equal(in_lanes, plain.draw((11, 3, 5), 0.3)[[*range(11), 10]])


def test_buckets_hold_each_row_once_with_little_padding():
    lengths = np.r_[0, np.geomspace(10, 400, 127).astype(int)][np.random.default_rng(0).permutation(128)]
    buckets = length_buckets(lengths, ModelOptions(hidden_size=64))
    assert sorted(row for rows, _ in buckets for row in rows.tolist()) == np.flatnonzero(lengths).tolist()
    assert all(lengths[rows].max() == length for rows, length in buckets)
    assert sum(len(rows) * length for rows, length in buckets) < 1.3 * lengths.sum()
    assert len(length_buckets(np.arange(50, 54).repeat(8), ModelOptions(hidden_size=64))) == 1


@pytest.mark.parametrize("model_type", ["llama", "mamba"])
@torch.no_grad()
def test_a_roll_out_stops_at_the_end_token(model_type):
    (model,), batch = prepare(1, model_type=model_type, num_layers=1, vocab_size=5, length=60)
    prompts, noise = batch["input_ids"][0, :, :3], torch.rand(13, 57, generator=torch.Generator().manual_seed(0))
    forced = torch.full((13, 57), -1).index_fill(1, torch.tensor(0), 2)  # in a prompt it ends nothing
    whole, sizes = roll_out(model.eval(), prompts, noise, False, forced), []
    model.register_forward_pre_hook(lambda _, __, given: sizes.append(len(given["input_ids"])), with_kwargs=True)
    stopped = roll_out(model, prompts, noise, False, forced, end_token=2)

    is_end = (whole.sequences[:, 3:] == 2) & (forced < 0)
    after = is_end.cumsum(1) > is_end.long()
    assert torch.equal(stopped.sequences[:, 3:], whole.sequences[:, 3:].masked_fill(after, 2))
    torch.testing.assert_close(stopped.logits, whole.logits.masked_fill(after[..., None], 0))
    assert len(sizes) == (~after).sum(1).max() < 57
    assert sum(sizes) <= (~after).sum() / 0.75


def test_a_stack_rolls_out_to_the_end_token_like_its_members():
    models, batch = prepare(2, model_type="llama", num_layers=1, vocab_size=5)
    generate = functools.partial(roll_out, greedy=False, end_token=2, keep_logits=False)
    given = batch["input_ids"][..., :3], torch.rand(2, 13, 12, generator=torch.Generator().manual_seed(0))
    sequences, logits = Stack(models, CPU).apply(generate, *given)
    assert logits.shape == (2, 13, 0, 5)
    assert torch.equal(sequences[1:], Stack(models[1:], CPU).apply(generate, *(each[1:] for each in given))[0])


def test_packed_attention_is_rotary_attention_on_each_row():
    lengths, generator = [1, 0, 8, 9, 37], torch.Generator().manual_seed(0)
    heads, d_out = (
        torch.randn(55, 3, 2, 24, generator=generator).requires_grad_(),
        torch.arange(55 * 48.0).view(55, 2, 24).sin(),
    )
    angles = torch.rand(37, 12, generator=generator) * 7
    turns, rows = torch.polar(torch.ones(37, 12), angles), []
    for query, key, value in (row.permute(1, 2, 0, 3) for row in heads.split(lengths) if len(row)):
        query, key = (torch.complex(*part.chunk(2, -1)) * turns[: part.shape[1]] for part in (query, key))
        scores = (query @ key.mH).real
        rows.append(((scores + torch.full_like(scores, -torch.inf).triu(1)).softmax(-1) @ value).transpose(0, 1))
    ours = PackedAttention.apply(heads, torch.tensor([0, *lengths]).cumsum(0), angles.cos(), angles.sin())
    torch.testing.assert_close(ours, torch.cat(rows), atol=1e-4, rtol=0)
    grads = (torch.autograd.grad(each, heads, d_out) for each in (ours, torch.cat(rows)))
    torch.testing.assert_close(*grads, atol=1e-4, rtol=0)


def test_cpu_kernels_on_extreme_values():
    inputs = torch.tensor([-1e4, -90.0, -9.0, -1e-3, 0.0, 0.7, 30.0, 1e4], requires_grad=True)
    ours, stock = Gelu.apply(inputs), torch.nn.functional.gelu(inputs, approximate="tanh")
    torch.testing.assert_close(ours, stock)
    torch.testing.assert_close(torch.autograd.grad(ours.sum(), inputs), torch.autograd.grad(stock.sum(), inputs))
    assert Gelu.apply(torch.tensor([torch.nan])).isnan()

    both = torch.cat([inputs, inputs.flip(0)])[None]
    for ours, stock in [
        (SwiGLU.apply(both), torch.nn.functional.silu(inputs[None]) * inputs.flip(0)),
        (RMSNorm.apply(both, 0.1), torch.nn.functional.rms_norm(both, [16], eps=0.1)),
        (RMSNorm.apply(both * 0, 0.1), torch.nn.functional.rms_norm(both * 0, [16], eps=0.1)),
    ]:
        torch.testing.assert_close(ours, stock)
        torch.testing.assert_close(
            *(torch.autograd.grad(each.sum(), inputs, retain_graph=True) for each in (ours, stock))
        )

    loss = CrossEntropy.apply(inputs[None], torch.tensor([1]), torch.ones(1))
    assert loss.item() == pytest.approx(1e4 + 90)

    query, key, value = torch.randn(3, 9, 2, 5, 4, generator=torch.Generator().manual_seed(0)) * 30
    stock = torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
    torch.testing.assert_close(
        Attention.apply(query, key, value, torch.zeros(9, 5), 0.5, True), stock, atol=1e-2, rtol=0
    )


if __name__ == "__main__":  # the interpreter must be chosen before Triton is imported, and it has no bfloat16
    from hf_diversity.kernels.gpu_gpt2 import FusedGPT2

    models, batch = prepare(2, length=20, vocab_size=43)
    fused, tokens = FusedGPT2(Stack(models, CPU).weights, 4, torch.float32), batch["input_ids"]
    shares = torch.full((2, 13, 19), 1 / (13 * 19))
    assert_stock(models, batch, *fused.gradients(tokens[..., :-1], tokens[..., 1:], shares), torch.float32)
    torch.testing.assert_close(fused(tokens)["logits"][1, :, 0], models[1](tokens[1]).logits[:, -1])
    print("The kernels agree with transformers.")
