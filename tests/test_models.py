"""Any architecture from the same options, and a user's own."""

import json
import sys

import pytest
import torch
from safetensors.torch import load_model
from torch import nn
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

from hf_diversity.core.options import InputError
from hf_diversity.models import trials
from hf_diversity.models.build import KNOWN_TO_STACK, can_stack, new_model
from hf_diversity.models.options import ModelOptions
from hf_diversity.models.parts import weights_in
from hf_diversity.training.stack import Stack

CPU = torch.device("cpu")
TOKENS = torch.randint(1, 13, (3, 9), generator=torch.Generator().manual_seed(0))
TRANSFORMERS = ["gpt2", "llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "phi", "gpt_neox", "opt"]


def build(model_type, seed=0, **options):
    sizes = {"num_layers": 2, "num_heads": 2, "hidden_size": 16, "initializer_range": 0.3}
    return new_model(ModelOptions(model_type=model_type, **sizes | options), seed, 13, 20, eos_token_id=12)


class Averager(nn.Module):
    """It has a random buffer that is not a weight, a tied head, and one dropout that it calls twice."""

    def __init__(self, vocab_size, hidden_size, dropout, Gain=1.0, flaw=None):
        super().__init__()
        self.embedding, self.head = nn.Embedding(vocab_size, hidden_size), nn.Linear(hidden_size, vocab_size)
        self.head.weight, self.drop, self.flaw = self.embedding.weight, nn.Dropout(dropout), flaw
        self.register_buffer("mixer", torch.randn(hidden_size, hidden_size) / hidden_size)
        self.register_buffer("gain", torch.tensor(Gain), persistent=False)

    def forward(self, tokens):
        hidden = self.drop(self.drop(self.embedding(tokens)).cumsum(1) @ self.mixer) * self.gain
        if self.flaw == "peeks":
            hidden = hidden + hidden.mean(1, keepdim=True)
        elif self.flaw == "pools":
            hidden = hidden[:, -1]
        elif self.flaw == "waits":
            hidden = hidden * float(self.gain)
        elif self.flaw == "copies":
            hidden = hidden * torch.tensor([2.0], device=hidden.device)
        elif self.flaw == "counts":
            self.gain += self.training
        elif self.flaw == "draws":
            hidden = nn.functional.dropout(hidden, 0.5, self.training)
        return self.head(hidden)


OWN = f"{__name__}:Averager"


@pytest.mark.parametrize("model_type", [*TRANSFORMERS, "mamba", "mamba2", "mixtral"])
def test_a_family_is_sized_trained_and_saved(model_type, tmp_path):
    model = build(model_type)
    assert (model.config.num_hidden_layers, model.config.hidden_size, model.config.eos_token_id) == (2, 16, 12)
    assert model.num_parameters() < (30_000 if model_type == "mixtral" else 10_000)
    assert model.get_output_embeddings().weight is not model.get_input_embeddings().weight

    labels = TOKENS.masked_fill(torch.arange(9) > torch.tensor([[8], [3], [5]]), -100)
    losses, grads = Stack([model], CPU).gradients({"input_ids": TOKENS[None], "labels": labels[None]}, 1)
    loss = model(input_ids=TOKENS, labels=labels).loss  # in training mode, so any dropout that was left on would show
    loss.backward()
    assert_close(losses[0], loss)
    for name, weight in model.named_parameters():
        assert_close(grads[name][0], weight.grad, atol=1e-5, rtol=1e-3, msg=name)

    model.save_pretrained(tmp_path)
    load_model(resumed := build(model_type, seed=1), tmp_path / "model.safetensors")
    for opened in (AutoModelForCausalLM.from_pretrained(tmp_path), resumed, build(model_type, 2, init_from=tmp_path)):
        assert_close(opened(input_ids=TOKENS).logits, model(input_ids=TOKENS).logits)


def test_what_stacks():
    assert KNOWN_TO_STACK == ("gpt2", "relative_gpt2", "bert", "llama")  # test_engines.py stacks the classifier
    assert all(map(trials.stacks, [build("gpt2", dropout=0.1), build("gpt2", positions="relative"), build("llama")]))
    assert can_stack(build("gpt_neox", dropout=0.1))
    assert not can_stack(build("mamba"))
    assert not can_stack(build("opt", dropout=0.1))  # its dropout is no module, so the runs would share their masks
    for flaw in ("waits", "copies", "counts", "draws"):
        assert not can_stack(build(OWN, config_overrides={"flaw": flaw})), flaw


def test_a_window_is_kept_on_the_fast_path():
    model = build("mistral", config_overrides="sliding_window=3")
    loss = Stack([model], CPU).gradients({"input_ids": TOKENS[None]}, 1)[0][0]
    assert_close(loss, model(TOKENS, labels=TOKENS).loss)
    assert abs(loss - build("mistral")(TOKENS, labels=TOKENS).loss) > 1e-2


def test_overrides_have_one_form():
    spellings = [
        "rms_norm_eps=1e-3, mlp_bias=true,rope_parameters.rope_theta=50",
        {"rope_parameters": {"rope_theta": 50}, "mlp_bias": True, "rms_norm_eps": "1e-3"},
    ]
    (options,) = {
        ModelOptions(model_type=name, config_overrides=each) for each in spellings for name in ("Llama", "llama")
    }
    assert ModelOptions(**json.loads(options.model_dump_json())) == options
    config = new_model(options, 0, 13, 20).config
    assert (config.rms_norm_eps, config.mlp_bias) == (0.001, True)
    assert config.rope_parameters == {"rope_theta": 50, "rope_type": "default"}
    assert ModelOptions(config_overrides="a=[1,2],b=x").overrides == {"a": [1, 2], "b": "x"}
    assert ModelOptions(config_overrides={}) == ModelOptions()


def test_a_config_file_gives_what_it_names_but_for_the_tasks_fields(tmp_path):
    fields = {"model_type": "qwen2", "hidden_size": 24, "hidden_act": "relu", "vocab_size": 999, "dtype": "bfloat16"}
    (tmp_path / "config.json").write_text(json.dumps(fields))
    options = ModelOptions(model_type=tmp_path, num_layers=1)
    assert (options.hidden_size, options.config_file) == (24, tmp_path / "config.json")
    model = new_model(options, 0, 13, 20)
    config = model.config
    assert (config.hidden_act, config.num_hidden_layers, config.intermediate_size) == ("relu", 1, 96)
    assert (model.lm_head.weight.shape, model.dtype) == ((13, 24), torch.float32)


@pytest.mark.parametrize(
    ("model_type", "options", "message"),
    [
        ("lama", {}, "did you mean 'llama'"),
        ("bert", {}, "is a classifier"),
        ("gemma3", {}, "use gemma3_text"),
        ("no/such.json", {}, "no readable JSON"),
        ("no_such_module:f", {}, "cannot import"),
        ("llama", {"positions": "relative"}, "add model_type=gpt2"),
        ("llama", {"config_overrides": "hiden_act=relu"}, "did you mean 'hidden_act'"),
        ("llama", {"config_overrides": "relu"}, "such as a=1,b=2"),
        ("llama", {"config_overrides": "hidden_size=8"}, "use hidden_size"),
        ("llama", {"config_overrides": "vocab_size=8"}, "follows from the task"),
        ("llama", {"config_overrides": "hidden_act=nothing"}, "does not run"),
        ("llama", {"config_overrides": "intermediate_size=1000000000"}, "the limit"),
        ("llama", {"tie_word_embeddings": True, "freeze": "head"}, "is tied"),
        ("mamba", {"freeze": "attention"}, "neither attention nor mlp"),
        (OWN, {"freeze": "mlp"}, "has no mlp"),
        (OWN, {"config_overrides": "flow=2"}, "did you mean 'flaw'"),
        (OWN, {"config_overrides": "flaw=peeks"}, "not causal"),
        (OWN, {"config_overrides": "flaw=pools"}, "must give logits of shape"),
    ],
)
def test_mistakes_get_one_line(model_type, options, message):
    with pytest.raises(InputError, match=message) as caught:
        build(model_type, **options)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("model_type", TRANSFORMERS)
def test_the_parts_share_out_the_weights(model_type):
    model = build(model_type)
    parts = {part: weights_in(model, part, "freeze") for part in ("embeddings", "attention", "mlp", "head")}
    assert sorted(name for names in parts.values() for name in names) == sorted(dict(model.named_parameters()))
    weights = {part: [model.get_parameter(name) for name in names] for part, names in parts.items()}
    assert any(weight is model.get_input_embeddings().weight for weight in weights["embeddings"])
    assert [weight is model.get_output_embeddings().weight for weight in weights["head"] if weight.ndim == 2] == [True]
    assert sum(weight.numel() for weight in weights["attention"] if weight.ndim == 2) == 2 * 4 * 16**2
    assert all(64 in weight.shape for weight in weights["mlp"] if weight.ndim == 2)
    in_mlp = [name for name in parts["mlp"] if "post_attention_layernorm" in name]
    assert bool(in_mlp) == (model_type not in ("gpt2", "gemma2", "phi", "opt"))


def test_a_plain_module_trains_under_trainer_and_reopens_only_when_trusted(tmp_path, monkeypatch):
    model = build(OWN, config_overrides="gain=0.5")
    torch.testing.assert_close(model.network.mixer, build(OWN).network.mixer)
    assert model.network.embedding.weight.std() > 0.8  # as the module itself drew them
    before, rows = model(TOKENS, labels=TOKENS).loss, [{"input_ids": row, "labels": row} for row in TOKENS]
    args = TrainingArguments(tmp_path, max_steps=3, learning_rate=0.02, use_cpu=True, disable_tqdm=True)
    Trainer(model, args, train_dataset=rows).train()
    assert model(TOKENS, labels=TOKENS).loss < before

    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, __name__, None)  # an import would raise another error
        with pytest.raises(ValueError, match="trust_remote_code"):
            AutoModelForCausalLM.from_pretrained(tmp_path / "checkpoint-3", trust_remote_code=False)
    opened = AutoModelForCausalLM.from_pretrained(tmp_path / "checkpoint-3", trust_remote_code=True)
    child = build(OWN, 1, config_overrides="gain=0.5", init_from=tmp_path / "checkpoint-3")
    assert_close([opened(TOKENS).logits, child(TOKENS).logits], [model(TOKENS).logits] * 2)
    written = opened.generate(TOKENS[:1, :3], max_length=6, do_sample=False, eos_token_id=None)
    assert torch.equal(written[:, 3:], model(written).logits[:, 2:-1].argmax(-1))
    with pytest.raises(InputError, match="padding on the left"):
        model(TOKENS, attention_mask=(torch.arange(9) > 1).expand(3, 9))


def test_plain_modules_stack_with_their_own_buffers_and_masks():
    models, batch = [build(OWN, seed, dropout=0.2) for seed in range(2)], {"input_ids": TOKENS.repeat(2, 1, 1)}
    assert can_stack(models[0])
    _, stacked = Stack(models, CPU, seeds=[3, 4]).gradients(batch, 1)
    _, alone = Stack(models[1:], CPU, seeds=[4]).gradients({"input_ids": TOKENS[None]}, 1)
    assert_close({name: grad[1:] for name, grad in stacked.items()}, alone)
