"""Each optimiser against torch's own, and a stack's against its members'."""

import copy
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from hf_diversity.kernels.muon import orthogonalize
from hf_diversity.models.build import new_model
from hf_diversity.models.options import ModelOptions
from hf_diversity.training.optimizer import map_moments, new_optimizers

SETTINGS = {"learning_rate": 0.01, "weight_decay": 0.3, "adam_beta1": 0.8, "adam_beta2": 0.9, "max_steps": 9}
SETTINGS |= {"lr_scheduler_type": "constant", "warmup_steps": 0}


def small_model(model_type="llama", **options):
    options = ModelOptions(model_type=model_type, num_layers=1, hidden_size=16, num_heads=2, **options)
    return new_model(options, 0, 11, 8, 3 if model_type == "bert" else None)


def optimizer_of(optim, model, weights=None):
    return new_optimizers(SimpleNamespace(optim=optim, **SETTINGS), model, weights or dict(model.named_parameters()))[0]


def gradient(weight, seed):
    return torch.randn(weight.shape, generator=torch.Generator().manual_seed(seed + weight.numel()))


def train(optimizers, weights, seeds, gradient=gradient):
    for seed in seeds:
        for weight in weights:
            weight.grad = gradient(weight, seed)
        for optimizer in optimizers:
            optimizer.step()


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "bert"])
def test_muon_is_torchs_on_the_blocks_matrices_and_adamw_on_the_rest(model_type):
    start = small_model(model_type)
    ours, stock = copy.deepcopy(start), dict(copy.deepcopy(start).named_parameters())
    head = "classifier.weight" if model_type == "bert" else "lm_head.weight"
    tables = {name for name in stock if any(word in name for word in ("embed", "wte", "wpe"))}
    hidden = {name for name in stock if stock[name].ndim == 2} - tables - {head}
    rest = {"params": [stock[name] for name in stock.keys() - hidden - {head}], "weight_decay": 0}
    theirs = [
        torch.optim.Muon([stock[name] for name in hidden], 0.01, 0.3, 0.8, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([{"params": [stock[head]]}, rest], 0.01, (0.8, 0.9), weight_decay=0.3),
    ]
    train([optimizer_of("muon", ours)], list(ours.parameters()), range(4))
    train(theirs, stock.values(), range(4))
    for name, weight in ours.named_parameters():
        moved = (stock[name] - start.get_parameter(name)).norm()
        assert (weight - stock[name]).norm() < (0.03 if name in hidden else 1e-4) * moved, name  # torch's is bfloat16


@pytest.mark.parametrize("shape", [(5, 9), (9, 5)])
def test_orthogonalising_acts_on_the_singular_values_alone(shape):
    matrix = gradient(torch.empty(shape), 0).double()
    left, values, right = torch.linalg.svd(matrix / matrix.norm(), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    assert_close(orthogonalize(matrix[None])[0], left * values @ right, atol=1e-4, rtol=0)


def test_sgd_is_plain():
    model = small_model()
    before = model.lm_head.weight.detach().clone()
    train([optimizer_of("sgd", model)], list(model.parameters()), [0, 1])
    for seed in (0, 1):
        before = before * (1 - 0.01 * 0.3) - 0.01 * gradient(before, seed)
    assert_close(model.lm_head.weight, before)


@pytest.mark.parametrize("optim", ["adamw", "muon", "sgd"])
def test_runs_go_on_in_a_stack_as_they_would_alone(optim):
    models = [small_model(freeze="embeddings") for _ in range(2)]
    members = [{name: weight for name, weight in model.named_parameters() if weight.requires_grad} for model in models]
    alone = [optimizer_of(optim, model) for model in models]
    for run in range(2):
        train([alone[run]], members[run].values(), [run, 5 + run])
    weights = {name: torch.stack([own[name].detach() for own in members]).requires_grad_() for name in members[0]}
    stacked = optimizer_of(optim, models[0], weights)
    states = (copy.deepcopy(each.state_dict()) for each in alone)
    stacked.load_state_dict(map_moments(lambda *moments: torch.stack(moments), *states))

    def one_diverges(weight, seed):
        return torch.stack([gradient(weight[0], seed), weight[1].detach() * torch.nan])

    train([stacked], weights.values(), [7, 8], one_diverges)
    train(alone[:1], members[0].values(), [7, 8])
    assert_close({name: weight[0] for name, weight in weights.items()}, members[0])
    assert_close(map_moments(lambda moment: moment[0], stacked.state_dict())["state"], alone[0].state_dict()["state"])


def test_muon_takes_loras_matrices_but_not_the_heads():
    from peft import LoraConfig, get_peft_model

    model = get_peft_model(small_model(), LoraConfig(r=2, target_modules=["q_proj", "lm_head"]))
    names = {weight: name.split(".")[-4] for name, weight in model.named_parameters() if weight.requires_grad}
    groups = [[names[weight] for weight in group["params"]] for group in optimizer_of("muon", model).param_groups]
    assert groups == [["q_proj"] * 2, ["lm_head"] * 2, []]


def test_muon_takes_fsdps_sharded_weights(tmp_path, monkeypatch):
    from torch.distributed.fsdp import fully_shard

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", (tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        plain, tokens = small_model(), torch.arange(16).view(2, 8) % 11
        sharded = fully_shard(copy.deepcopy(plain), mesh=torch.distributed.device_mesh.init_device_mesh("cpu", (1,)))
        for model, optimizer in [(model, optimizer_of("muon", model)) for model in (plain, sharded)] * 2:
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
        assert_close([weight.full_tensor() for weight in sharded.parameters()], list(plain.parameters()))
    finally:
        torch.distributed.destroy_process_group()
