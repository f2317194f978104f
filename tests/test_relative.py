"""The relative-position model against its formula written as loops, and in every way that the recipes call it."""

import copy
import subprocess
import sys

import pytest
import torch
from torch.func import functional_call, stack_module_state
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from hf_diversity.core.options import InputError
from hf_diversity.evaluation.rollout import roll_out
from hf_diversity.models.relative import RelativeGPT2Config, RelativeGPT2LMHeadModel

pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")  # an operation that vmap runs as a loop

TOKENS = torch.randint(1, 11, (2, 3, 9), generator=torch.Generator().manual_seed(0))


def new_model(seed=0, **changes):
    """Large weights, so that every term matters, and tables shorter than the rows, so that distances are clipped."""
    torch.manual_seed(seed)
    sizes = {"vocab_size": 11, "n_positions": 7, "n_embd": 8, "n_head": 2, "n_layer": 2, "initializer_range": 0.5}
    config = RelativeGPT2Config(**sizes | changes, bos_token_id=None, eos_token_id=None)
    return AutoModelForCausalLM.from_config(config).eval()


def attention_by_loops(attention, inputs):
    query, key, value = (inputs @ attention.c_attn.weight).view(len(inputs), 3, 2, 4).unbind(1)
    mixed = torch.zeros_like(query)
    for position in range(len(inputs)):
        rows = [min(position - earlier, 6) for earlier in range(position + 1)]
        for head in range(2):
            keys = key[: position + 1, head] / 4**0.5 + attention.relative_keys[rows]
            values = value[: position + 1, head] + attention.relative_values[rows]
            mixed[position, head] = (keys @ query[position, head]).softmax(0) @ values
    return mixed.flatten(1) @ attention.c_proj.weight


def test_outputs_follow_the_formula():
    model, tokens = new_model(), TOKENS[0]
    states = [model.transformer.wte.weight[tokens[0]]]
    for block in model.transformer.h:
        state = states[-1] + attention_by_loops(block.attn, block.ln_1(states[-1]))
        states.append(state + block.mlp.act(block.ln_2(state) @ block.mlp.c_fc.weight) @ block.mlp.c_proj.weight)
    states[-1] = model.transformer.ln_f(states[-1])

    output = model(tokens, labels=tokens, output_hidden_states=True)
    assert_close([state[0] for state in output.hidden_states], states)
    assert_close(output.logits[0], model.lm_head(states[-1]))
    assert_close(output.loss, torch.nn.functional.cross_entropy(output.logits[:, :-1].mT, tokens[:, 1:]))
    assert_close(model(tokens, logits_to_keep=2).logits, output.logits[:, -2:])


def test_parameters():
    model = new_model(n_positions=500, initializer_range=0.02)
    names = dict(model.named_parameters())
    assert [name for name in names if "bias" in name or "wpe" in name] == ["lm_head.bias"]
    assert model.lm_head.weight is not model.transformer.wte.weight
    for table in ("relative_keys", "relative_values"):
        assert names[f"transformer.h.1.attn.{table}"].std().item() == pytest.approx(0.02, rel=0.1)
    with pytest.raises(InputError, match="add_cross_attention"):
        new_model(add_cross_attention=True)


@pytest.mark.parametrize("field", ["embd_pdrop", "attn_pdrop", "resid_pdrop"])
def test_each_dropout_acts_in_training(field):
    model = new_model(**{"embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0, field: 0.5})
    assert not torch.allclose(model(TOKENS[0]).logits, model.train()(TOKENS[0]).logits)


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize("cache", [{}, {"cache_implementation": "static"}])
def test_padded_generation_with_a_cache_matches_each_prompt_alone(cache):
    model, mask = new_model(), (torch.arange(9) >= torch.tensor([[0], [3], [8]])).long()
    settings = {"max_new_tokens": 4, "pad_token_id": 0, "output_logits": True, "return_dict_in_generate": True}
    output = model.generate(TOKENS[0] * mask, attention_mask=mask, **settings, **cache)
    for sequence, logits, length in zip(output.sequences, torch.stack(output.logits, 1), mask.sum(1), strict=True):
        assert_close(logits, model(sequence[None, 9 - length : -1]).logits[0, -4:])


def test_a_stack_trains_like_its_members():
    models = [new_model(seed).train() for seed in range(2)]
    weights, _ = stack_module_state(models)

    def loss(own, tokens):
        return functional_call(models[0], own, (tokens,), {"use_cache": False}).logits.square().mean()

    torch.manual_seed(5)
    torch.vmap(loss, randomness="same")(weights, TOKENS).sum().backward()
    torch.manual_seed(5)
    models[1](TOKENS[1]).logits.square().mean().backward()
    for name, weight in models[1].named_parameters():
        assert_close(weights[name].grad[1], weight.grad, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_a_stack_rolls_out_like_its_members():
    models = [new_model(seed) for seed in range(2)]
    skeleton, noise = copy.deepcopy(models[0]).to("meta"), torch.rand(2, 3, 4)

    def complete(own, prompts, noise):
        return roll_out(lambda **inputs: functional_call(skeleton, own, (), inputs), prompts, noise, greedy=False)

    sequences, logits = torch.vmap(complete)(stack_module_state(models)[0], TOKENS, noise)
    for index, model in enumerate(models):
        assert_close(logits[index], model(sequences[index, :, :-1]).logits[:, -4:])


def test_a_stack_compiles_to_one_graph_under_autocast():
    models = [new_model(seed, n_layer=1, initializer_range=0.2) for seed in range(2)]

    def logits(own, tokens):
        with torch.autocast("cpu", torch.bfloat16):
            return functional_call(models[0], own, (tokens,), {"use_cache": False}).logits

    compiled = torch.compile(lambda *inputs: torch.vmap(logits)(*inputs), fullgraph=True, backend="eager")
    stacked = compiled(stack_module_state(models)[0], TOKENS)
    assert 1e-4 < (stacked[1] - models[1](TOKENS[1]).logits).abs().max() < 0.05  # bf16's rounding, and no more


def test_no_step_reads_a_value_on_the_host():
    """Meta tensors have no values, so a forward pass that branches on one fails, as capturing a CUDA graph would."""
    model = new_model().to("meta")
    assert model(TOKENS[0].to("meta"), use_cache=False).logits.shape == (3, 9, 11)


def test_a_saved_folder_opens_here_and_in_a_fresh_process(tmp_path):
    model = new_model()
    model.save_pretrained(tmp_path / "first")
    script = (
        "from transformers import AutoModelForCausalLM\n"
        "AutoModelForCausalLM.from_pretrained('first', trust_remote_code=True).save_pretrained('second')"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert [path.name for path in (tmp_path / "second").glob("*.py")] == ["modeling_relative_gpt2.py"]
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "second")
    assert type(loaded) is RelativeGPT2LMHeadModel
    assert_close(loaded(TOKENS[0]).logits, model(TOKENS[0]).logits)
