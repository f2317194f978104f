"""Tokens, batches, gradients and generation, on tiny models: the fast path against transformers' and PEFT's own."""

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from hf_diversity.training.finetuning import batches, fused_lora, generation, loading, memory
from hf_diversity.training.finetuning.attention import Packed
from hf_diversity.training.finetuning.generation import Completion, generate
from hf_diversity.training.finetuning.gradients import Gradients
from hf_diversity.training.finetuning.options import CircuitsFinetune
from hf_diversity.training.finetuning.problems import Problem
from hf_diversity.training.finetuning.rows import Row, rows_of_step, tokenize
from hf_diversity.training.finetuning.team import Team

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
    if kind not in ("gpt2", "bloom"):
        sizes |= {"intermediate_size": 48}
    if kind in ("llama", "mistral", "qwen2", "qwen3"):
        sizes |= {"num_key_value_heads": 2, "head_dim": 8}
    tokens = {"bos_token_id": 1, "eos_token_id": END}
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **sizes, **tokens, **{"initializer_range": 0.2} | settings)
    return AutoModelForCausalLM.from_config(config).eval()


def tuned(kind, fast, use_peft=True, device="cpu"):
    model = tiny_model(kind).to(device)
    if use_peft:
        model = loading.with_adapter(model.to(memory.compute_dtype(model.device)), CircuitsFinetune(lora_r=4))
        for name, weight in model.named_parameters():
            if "lora_B" in name or name.endswith("bias"):
                torch.nn.init.normal_(weight, std=0.05)
    if fast:
        fused_lora.make_fast(model)
    return model


def random_rows(lengths):
    generator = torch.Generator().manual_seed(0)
    return [
        Row([*torch.randint(2, 320, (prompt + completion,), generator=generator).tolist(), END], prompt)
        for prompt, completion in lengths
    ]


ROWS = random_rows([(3, 5), (9, 1), (1, 12), (6, 0), (4, 4)])


def loss_and_gradient(model, max_tokens=None):
    gradients = Gradients(model, ROWS, len(ROWS), Team(model.device))
    gradients.max_tokens = max_tokens or gradients.max_tokens
    gradients.compute(ROWS[:2])
    return gradients.compute(ROWS), gradients.flat


def assert_same(found, expected):
    tolerance = 0.05 if found[0].is_cuda else 1e-5
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() < tolerance * other.norm()


def test_the_end_token_is_trained_on_where_it_also_pads():
    batch = batches.pad([Row([5, 6, END], 0), Row([5, 6, 7, END], 0)])
    assert batch["input_ids"][0].tolist() == [5, 6, END, END]
    assert batch["labels"][0].tolist() == [5, 6, END, -100]


def test_the_loss_is_on_the_completion_and_the_end_token_alone():
    row, model = Row([5, 6, 7, 8, END], 2), tiny_model()
    assert batches.pack([row])["labels"].tolist() == [7, 8, END]
    log_probabilities = model(torch.tensor([row.tokens])).logits[0].log_softmax(-1)
    expected = -log_probabilities[[1, 2, 3], [7, 8, END]].sum()
    torch.testing.assert_close(batches.summed_loss(model, batches.pad([row]), 5), expected)


@pytest.mark.parametrize("kind", ["gpt2", "mistral"])
def test_the_answer_after_a_prompts_last_space_is_trained_on(kind):
    tokenizer = tiny_tokenizer(kind)
    (row,) = tokenize(tokenizer, [Problem("Answer: ", "12", "12")])
    assert row.tokens == [*tokenizer("Answer: 12")["input_ids"], END]
    assert tokenizer.decode(row.labels).strip() == "12</s>"


def test_no_token_straddles_the_end_of_the_prompt():
    tokenizer = tiny_tokenizer()
    (row,) = tokenize(tokenizer, [Problem("Ans", "wer: 12</s>", "12")])
    assert row.prompt == tokenizer("Ans")["input_ids"]
    assert tokenizer.decode(row.labels) == "wer: 12</s>"


def test_a_tokenizer_that_closes_every_text_does_not_close_the_prompt():
    tokenizer = tiny_tokenizer()
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", END)])
    (row,) = tokenize(tokenizer, [Problem("Answer:", " 12", "12")])
    assert (tokenizer.decode(row.prompt), tokenizer.decode(row.labels)) == ("Answer:", " 12</s>")


def test_each_epoch_has_every_row_once_in_a_new_order():
    seen = [row for step in range(8) for row in rows_of_step(range(8), step, 3, seed=0)]
    epochs = [tuple(seen[start : start + 8]) for start in (0, 8, 16)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(8))] * 3
    assert len(set(epochs)) == 3


@pytest.mark.parametrize("kind", fused_lora.FAST_MODEL_TYPES)
def test_packed_rows_have_the_logits_that_they_have_apart(kind):
    batch = batches.end_to_end([row.tokens for row in ROWS])
    packed = batches.packed_logits(tuned(kind, fast=True), batch, Packed(batch["bounds"], 99), 0)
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
    model, batch = tuned("gpt2", fast=True), batches.pack(ROWS)
    rounded, other = batches.round_up(batch, 8), batches.round_up(batches.pack(ROWS[:2]), 8)
    assert [value.shape for value in rounded.values()] == [value.shape for value in other.values()]
    torch.testing.assert_close(batches.summed_loss(model, rounded, 14), batches.summed_loss(model, batch, 14))


def test_clipping_scales_the_gradient_to_the_norm():
    gradients = Gradients(tuned("gpt2", fast=True), ROWS, len(ROWS), Team(torch.device("cpu")))
    gradients.compute(ROWS, max_norm=0.01)
    assert torch.nn.utils.get_total_norm([weight.grad for weight in gradients.weights]) == pytest.approx(0.01, 1e-3)


def test_models_whose_attention_differs_keep_the_plain_path():
    assert fused_lora.has_fast_form(tiny_model("mistral", sliding_window=16).config, 16)
    assert not fused_lora.has_fast_form(tiny_model("mistral", sliding_window=16).config, 17)
    assert not fused_lora.has_fast_form(tiny_model("bloom").config, 4)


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
