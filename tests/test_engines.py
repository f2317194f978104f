"""Every fast path against transformers' own forward pass and loss, in float32, one model at a time."""

import copy

import numpy as np
import pytest
import torch

from hf_diversity.kernels.cpu_attention import Attention
from hf_diversity.kernels.cpu_pointwise import CrossEntropy, Gelu, dropout_mask
from hf_diversity.training import stack as stack_module
from hf_diversity.training.engines import EagerEngine, FusedEngine, VmapEngine
from hf_diversity.training.grid import run_config
from hf_diversity.training.stack import Stack
from hf_diversity.training.task import task_of

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CIRCUITS = {"num_structures": 20, "num_realizations": 10, "test_size": 20}
SETTINGS = {
    "paper": {"test_size": 16},
    "odd sizes": {"num_heads": 3, "hidden_size": 18, "seq_len": 22, "num_facts": 7, "freeze": "mlp", "test_size": 16},
    "short rows": {"num_heads": 1, "seq_len": 6, "num_templates": 3, "div": 1 / 3, "num_facts": 3, "test_size": 16},
    "wide heads": {"num_heads": 1, "hidden_size": 64, "num_layers": 1, "test_size": 16},
    "relative": {"positions": "relative", "num_layers": 2, "test_size": 16},
    "traces": {"preset": "traces", "num_layers": 2, **CIRCUITS},
    "encoder": {"preset": "classify", **CIRCUITS},
    "deep encoder": {"preset": "classify", "num_layers": 2, **CIRCUITS},
}


def prepare(num_runs, **options):
    """Weights far from their start, so that attention is sharp and no term vanishes."""
    tasks = [task_of(run_config(seed=seed, **options)) for seed in range(num_runs)]
    for task in tasks:
        task.stacked_with = tasks
    models = [task.new_model() for task in tasks]
    generator = torch.Generator().manual_seed(0)
    for weight in (weight for model in models for weight in model.parameters()):
        weight.data += 0.1 * torch.randn(weight.shape, generator=generator)
    rows = [task.rows(0, 13) for task in tasks]
    return tasks, models, {name: torch.from_numpy(np.stack([own[name] for own in rows])) for name in rows[0]}


def assert_stock(models, batch, losses, grads, tolerance):
    for index, model in enumerate(models):
        inputs = {"input_ids": batch["input_ids"][index].long()}
        inputs["labels"] = batch.get("labels", batch["input_ids"])[index].long()
        if "attention_mask" in batch:
            inputs["attention_mask"] = batch["attention_mask"][index, :, 0, 0] == 0
        loss = model(**inputs).loss
        loss.backward()
        assert losses[index].item() == pytest.approx(loss.item(), rel=tolerance)
        wanted = {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}
        floor = 1e-2 * max(grad.norm() for grad in wanted.values())  # a key's bias has no gradient but rounding
        for name, grad in wanted.items():
            assert (grads[name][index].cpu() - grad).norm() <= tolerance * (grad.norm() + floor), name


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(
    ("device", "num_runs", "tolerance"),
    [(CPU, 1, 1e-4), (CPU, 2, 1e-4), pytest.param(GPU, 3, 5e-2, marks=needs_gpu)],
    ids=["lone", "stacked", "gpu"],
)
def test_gradients_and_scores_are_the_stock_models(setting, device, num_runs, tolerance):
    tasks, models, batch = prepare(num_runs, **SETTINGS[setting])
    stack = Stack(copy.deepcopy(models), device)
    fused = device == GPU and setting in ("paper", "short rows")
    assert isinstance(stack.engine, FusedEngine if fused else EagerEngine if num_runs == 1 else VmapEngine)
    stack.gradients({name: rows.flip(0, 1) for name, rows in batch.items()}, 1)  # a GPU records another batch
    assert_stock(models, batch, *stack.gradients(batch, 2), tolerance)

    for task, model, scores in zip(tasks, models, tasks[0].score(tasks, stack), strict=True):
        (wanted,) = task.score([task], Stack([model], CPU, fast=False))
        assert scores.keys() == wanted.keys()
        for split in wanted:  # rounding on a GPU can change a sampled token
            assert scores[split] == pytest.approx(wanted[split], abs=1e-4 if device == CPU else 0.2)


@needs_gpu
@pytest.mark.parametrize("setting", ["relative", "encoder"])
def test_the_compiled_stack(setting, monkeypatch):
    monkeypatch.setattr(stack_module, "STEPS_WORTH_COMPILING", 0)
    _, models, batch = prepare(2, **SETTINGS[setting])
    assert_stock(models, batch, *Stack(copy.deepcopy(models), GPU).gradients(batch, 1), 5e-2)


@pytest.mark.parametrize("device", [CPU, pytest.param(GPU, marks=needs_gpu)])
@pytest.mark.parametrize("positions", ["absolute", "relative"])
def test_dropout_depends_on_the_step_and_not_on_the_stack(device, positions):
    _, models, batch = prepare(2, dropout=0.3, num_layers=1, positions=positions)
    stack = Stack(copy.deepcopy(models), device)
    first, second, first_again = (stack.gradients(batch, step)[0][1].item() for step in (1, 2, 1))
    alone = Stack(models[1:], device).gradients({"input_ids": batch["input_ids"][1:]}, 1)[0].item()
    assert first == first_again != second
    assert abs(alone - first) < 0.1 * abs(second - first)


@needs_gpu
def test_a_fused_run_is_the_same_to_the_bit_in_any_stack():
    _, models, batch = prepare(3)
    _, stacked = Stack(copy.deepcopy(models), GPU).gradients(batch, 1)
    _, alone = Stack(models[2:], GPU).gradients({"input_ids": batch["input_ids"][2:]}, 1)
    assert all(torch.equal(stacked[name][2], alone[name][0]) for name in alone)


def test_the_gpu_kernels_under_tritons_interpreter(shell):
    pytest.importorskip("triton", minversion="3.7")
    assert "agree" in shell("python", __file__, TRITON_INTERPRET="1").stdout


def test_cpu_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    first, second = (dropout_mask((999, 1_001), 0.1) for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.9], rel=1e-4)
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=1e-3)
    assert (first + second == 0).float().mean() == pytest.approx(0.01, abs=1e-3)


@pytest.mark.parametrize("setting", ["paper", "relative"])
def test_with_dropout_the_cpu_kernel_gives_the_gradients_of_plain_attention(setting):
    _, models, batch = prepare(2, **SETTINGS[setting], dropout=0.3)
    _, plain = Stack(copy.deepcopy(models), CPU).gradients(batch, 1)
    _, ours = Stack(models[:1], CPU).gradients({"input_ids": batch["input_ids"][:1]}, 1)
    for name, grad in ours.items():
        torch.testing.assert_close(grad[0], plain[name][0], atol=1e-5, rtol=1e-3, msg=name)


def test_cpu_kernels_on_extreme_values():
    inputs = torch.tensor([-1e4, -90.0, -9.0, -1e-3, 0.0, 0.7, 30.0, 1e4], requires_grad=True)
    ours, stock = Gelu.apply(inputs), torch.nn.functional.gelu(inputs, approximate="tanh")
    torch.testing.assert_close(ours, stock)
    torch.testing.assert_close(torch.autograd.grad(ours.sum(), inputs), torch.autograd.grad(stock.sum(), inputs))
    assert Gelu.apply(torch.tensor([torch.nan])).isnan()

    loss = CrossEntropy.apply(inputs[None], torch.tensor([1]), torch.ones(1))
    assert loss.item() == pytest.approx(1e4 + 90)

    query, key, value = torch.randn(3, 9, 2, 5, 4, generator=torch.Generator().manual_seed(0)) * 30
    stock = torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
    torch.testing.assert_close(
        Attention.apply(query, key, value, torch.zeros(9, 5), 0.5, True), stock, atol=1e-2, rtol=0
    )


if __name__ == "__main__":  # the interpreter must be chosen before Triton is imported, and it has no bfloat16
    from hf_diversity.kernels.gpu_gpt2 import FusedGPT2

    _, models, batch = prepare(2, num_layers=2, seq_len=20, num_facts=20)
    fused, tokens = FusedGPT2(Stack(models, CPU).weights, 4, torch.float32), batch["input_ids"]
    shares = torch.full((2, 13, 19), 1 / (13 * 19))
    assert_stock(models, batch, *fused.gradients(tokens[..., :-1], tokens[..., 1:], shares), 1e-4)
    torch.testing.assert_close(fused(tokens)["logits"][1, :, 0], models[1](tokens[1].long()).logits[:, -1])
    print("The kernels agree with transformers.")
