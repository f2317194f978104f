"""Tokens, batches, gradients and generation, on tiny models: the fast path against transformers' and PEFT's own."""

from types import SimpleNamespace

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from hf_diversity.data import collation
from hf_diversity.data.example import Example
from hf_diversity.data.tokenization import Row, tokenize
from hf_diversity.evaluation import generation
from hf_diversity.evaluation.generation import Completion, generate
from hf_diversity.kernels.packed_attention import Packed
from hf_diversity.models import fused_lora, memory, pretrained
from hf_diversity.models.precision import keep_logits_in_float32
from hf_diversity.models.pretrained_options import PretrainedOptions
from hf_diversity.tasks.tokens import epoch_order
from hf_diversity.training.assembly import compute_dtype
from hf_diversity.training.options import Launch
from hf_diversity.training.predictor import SinglePredictor
from hf_diversity.training.presets import run_config
from hf_diversity.training.single_learner import SingleLearner

END = 0
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]
CORPUS = ["Question: 4*(5+2)\nCoT:\nWe solve this step by step:\n1. 28 Mod 10, the final answer is 8.", "Answer: 12"]


def tiny_tokenizer(kind="gpt2"):
    """As GPT-2's, with spaces inside tokens; or as Mistral's, with a start token and a space before every text."""
    tokenizer = Tokenizer(models.BPE())
    if kind == "gpt2":
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
        alphabet = list(map(chr, range(10, 127)))
    learner = trainers.BpeTrainer(
        vocab_size=320, special_tokens=["</s>", "<s>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, learner)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>", bos_token="<s>", pad_token="</s>")


def tiny_model(kind="gpt2", **settings):
    sizes = {"vocab_size": 320, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    if kind not in ("gpt2", "bloom", "mamba"):
        sizes |= {"intermediate_size": 48}
    if kind in ("llama", "mistral", "qwen2", "qwen3"):
        sizes |= {"num_key_value_heads": 2, "head_dim": 8}
    tokens = {"bos_token_id": 1, "eos_token_id": END}
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **sizes, **tokens, **{"initializer_range": 0.2} | settings)
    return AutoModelForCausalLM.from_config(config).eval()


def tuned(kind, fast, use_peft=True, device="cpu", dtype=None):
    model = pretrained._without_dropout(tiny_model(kind).to(device))
    dtype = dtype or compute_dtype(Launch(), model.device)
    if use_peft:
        model = pretrained.with_adapter(model.to(dtype), PretrainedOptions(lora_r=4), 0)
        for name, weight in model.named_parameters():
            if "lora_B" in name or name.endswith("bias"):
                torch.nn.init.normal_(weight, std=0.05)
    if fast:
        fused_lora.make_fast(model)
    keep_logits_in_float32(model, dtype)
    return model


def random_rows(lengths):
    generator = torch.Generator().manual_seed(0)
    return [
        Row([*torch.randint(2, 320, (prompt + completion,), generator=generator).tolist(), END], prompt)
        for prompt, completion in lengths
    ]


ROWS = random_rows([(3, 5), (9, 1), (1, 12), (6, 0), (4, 4)])
ROWS[1] = ROWS[1]._replace(earlier_turns=(range(2, 5),))


def as_batch(rows):
    return collation.as_tensors(collation.pad(rows))


def predictor_of(model, dtype=None):
    tokens = SimpleNamespace(longest=14, longest_trained=14)
    return SinglePredictor(model, tokens, model.device, dtype or compute_dtype(Launch(), model.device))


def loss_and_gradient(model, max_tokens=None, max_grad_norm=0, dtype=None):
    predictor, config = predictor_of(model, dtype), run_config("finetune", max_grad_norm=max_grad_norm)
    learner = SingleLearner(
        config, predictor, max_tokens or memory.fit_training(model, 14, model.device, model.dtype), {}
    )
    losses = [
        learner.backward({name: each[None] for name, each in as_batch(rows).items()}, 1) for rows in (ROWS[:2], ROWS)
    ]
    return losses[-1], learner.flat


def assert_same(found, expected):
    tolerance = 0.05 if found[0].is_cuda else 1e-5
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() < tolerance * other.norm()


def test_the_end_token_is_trained_on_where_it_also_pads():
    labels = collation.pad([Row([5, 6, END], 0), Row([5, 6, 7, END], 0)])["labels"]
    assert labels[0].tolist() == [5, 6, END, -100]


@pytest.mark.parametrize("fast", [True, False])
def test_the_loss_is_on_the_assistants_turns_and_their_end_tokens_alone(fast):
    row, plain = Row([5, 6, END, 9, 7, 8, END], 4, (range(1, 3),)), tiny_model()
    log_probabilities = plain(torch.tensor([row.tokens])).logits[0].log_softmax(-1)
    expected = -log_probabilities[[0, 1, 3, 4, 5], [6, END, 7, 8, END]].sum().item()
    assert predictor_of(tuned("gpt2", fast, use_peft=False)).summed_losses([[row]]) == pytest.approx([expected])


@pytest.mark.parametrize("kind", ["gpt2", "mistral"])
def test_the_answer_after_a_prompts_last_space_is_trained_on(kind):
    tokenizer = tiny_tokenizer(kind)
    (row,) = tokenize(tokenizer, [Example("Answer: ", "12")])
    assert row.tokens == [*tokenizer("Answer: 12")["input_ids"], END]
    assert tokenizer.decode(row.tokens[row.prompt_length :]).strip() == "12</s>"


def test_no_token_straddles_the_end_of_the_prompt():
    tokenizer = tiny_tokenizer()
    (row,) = tokenize(tokenizer, [Example("Ans", "wer: 12</s>")])
    assert row.prompt == tokenizer("Ans")["input_ids"]
    assert tokenizer.decode(row.tokens[row.prompt_length :]) == "wer: 12</s>"


def test_a_tokenizer_that_closes_every_text_does_not_close_the_prompt():
    tokenizer = tiny_tokenizer()
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", END)])
    (row,) = tokenize(tokenizer, [Example("Answer:", " 12")])
    assert (tokenizer.decode(row.prompt), tokenizer.decode(row.tokens[row.prompt_length :])) == ("Answer:", " 12</s>")


def test_each_epoch_has_every_row_once_in_a_new_order():
    seen = [row for step in range(8) for row in epoch_order(3 * step, 3 * step + 3, 8, 0, "order")]
    epochs = [tuple(seen[start : start + 8]) for start in (0, 8, 16)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(8))] * 3
    assert len(set(epochs)) == 3


@pytest.mark.parametrize("kind", fused_lora.FAST_MODEL_TYPES)
def test_packed_rows_have_the_logits_that_they_have_apart(kind):
    batch = generation.end_to_end([row.tokens for row in ROWS])
    packed = generation.packed_logits(tuned(kind, fast=True), batch, Packed(batch["bounds"], 99), 0)
    plain = tuned(kind, fast=False)
    apart = torch.cat([plain(torch.tensor([row.tokens])).logits[0] for row in ROWS])
    torch.testing.assert_close(packed, apart, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("use_peft", [True, False])
@pytest.mark.parametrize("kind", fused_lora.FAST_MODEL_TYPES)
def test_the_fast_path_gives_the_plain_paths_loss_and_gradient(kind, use_peft, device):
    assert_same(*(loss_and_gradient(tuned(kind, fast, use_peft, device)) for fast in (True, False)))


@pytest.mark.parametrize("fast", [True, False])
def test_several_passes_and_recomputation_change_nothing(fast, monkeypatch):
    expected = loss_and_gradient(tuned("mistral", fast))
    assert_same(loss_and_gradient(tuned("mistral", fast), max_tokens=15), expected)

    monkeypatch.setattr(memory, "_room", lambda *_: 10_000)
    model, calls = tuned("mistral", fast), []
    model.get_decoder().layers[0].self_attn.register_forward_pre_hook(lambda *_: calls.append("layer"))
    model.register_forward_pre_hook(lambda *_: calls.append("model"))
    assert_same(loss_and_gradient(model), expected)
    assert calls.count("layer") == 2 * calls.count("model") > 4


def test_rounding_a_batch_up_to_a_recorded_shape_changes_nothing():
    predictor = predictor_of(tuned("gpt2", fast=True))
    inputs = predictor.collate(as_batch(ROWS))
    rounded, other = (collation.round_up(each, 8) for each in (inputs, predictor.collate(as_batch(ROWS[:2]))))
    assert [getattr(value, "shape", value) for value in rounded.values()] == [
        getattr(value, "shape", value) for value in other.values()
    ]
    torch.testing.assert_close(predictor.summed_loss(rounded), predictor.summed_loss(inputs))


def test_clipping_scales_the_gradient_to_the_norm():
    loss_and_gradient(model := tuned("gpt2", fast=True), max_grad_norm=0.01)
    grads = [weight.grad for weight in model.parameters() if weight.requires_grad]
    assert torch.nn.utils.get_total_norm(grads) == pytest.approx(0.01, 1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("use_peft", [True, False])
def test_in_bfloat16_logits_far_from_zero_do_not_tie(device, use_peft):
    """As in the real GPT-2, a large part of each logit is common to all tokens."""

    def shifted(dtype):
        model = tiny_model().to(device)
        model.transformer.ln_f.weight.data[0], model.transformer.ln_f.bias.data[0] = 0, -96
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
        model.lm_head.weight.data[:, 0] = 1
        return model.to(dtype)

    tokens, ours = torch.tensor([ROWS[2].tokens], device=device), shifted(torch.bfloat16 if use_peft else torch.float32)
    keep_logits_in_float32(ours.requires_grad_(not use_peft), torch.bfloat16)
    with torch.autocast(device, torch.bfloat16, enabled=not use_peft):
        found = ours(tokens).logits
    exact, stock = (shifted(dtype)(tokens).logits.float() for dtype in (torch.float32, torch.bfloat16))
    assert found.dtype == torch.float32
    assert (found - exact).abs().mean() < (stock - exact).abs().mean() / 4


@pytest.mark.parametrize("use_peft", [True, False])
def test_gradients_in_bfloat16_are_near_those_in_float32(use_peft):
    low, exact = (
        loss_and_gradient(tuned("llama", True, use_peft, dtype=dtype), dtype=dtype)[1]
        for dtype in (torch.bfloat16, torch.float32)
    )
    assert 1e-4 < (low - exact).norm() / exact.norm() < 0.1


def test_models_whose_attention_differs_keep_the_plain_path():
    assert fused_lora.has_fast_form(tiny_model("mistral", sliding_window=16), 16)
    assert not fused_lora.has_fast_form(tiny_model("mistral", sliding_window=16), 17)
    assert not fused_lora.has_fast_form(tiny_model("bloom"), 4)


def completions(stop_after):
    return [
        Completion(row.prompt, 12, {END}, lambda tokens, index=index: len(tokens) >= stop_after(index))
        for index, row in enumerate(random_rows([(3, 0), (9, 0), (1, 0), (5, 0), (7, 0), (2, 0), (9, 0)]))
    ]


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("kind", fused_lora.FAST_MODEL_TYPES)
def test_prompts_in_a_batch_get_the_greedy_text_that_they_get_alone(kind, fast, monkeypatch):
    monkeypatch.setitem(memory.ENOUGH_SLOTS, "cpu", 3)  # so that rows leave, move and join
    monkeypatch.setitem(generation.TOKENS_BETWEEN_READINGS, "cpu", 4)
    model, plain = tuned(kind, fast), tuned(kind, fast=False)
    model.get_base_model().generation_config.repetition_penalty = 5.0
    generate(model, batch := completions(stop_after=lambda index: 2 + 2 * index))
    for index, completion in enumerate(batch):
        alone = plain.generate(input_ids=torch.tensor([completion.prompt]), max_new_tokens=12, pad_token_id=END)
        expected = [token for token in alone[0, len(completion.prompt) :].tolist() if token != END]
        assert completion.tokens == expected[: 2 + 2 * index]
    assert {completion.stop for completion in batch} >= {"answer", "length"}


def test_a_row_that_has_answered_costs_no_more_work():
    model, widths = tuned("gpt2", fast=True), []
    model.get_output_embeddings().register_forward_hook(lambda _, inputs, __: widths.append(inputs[0].shape[1]))
    generate(model, batch := completions(stop_after=lambda index: 1 + index))
    assert widths == [7, 6, 5, 4, 3, 2, 1]
    assert [completion.stop for completion in batch] == ["answer"] * 7
