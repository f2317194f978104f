"""A tokenizer with one token for each character, for models that are trained from scratch.

The vocabulary is whatever a trace style can write. It is never read off the data, so models that are trained on
different N, seeds or operators have the same shape and the same ids.
"""

from string import digits

from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from hf_diversity.circuits.options import OPERATORS, CircuitOptions
from hf_diversity.circuits.traces import write_completion, write_prompt

_SPECIAL_TOKENS = {"pad_token": "<pad>", "eos_token": "<eos>", "unk_token": "<unk>"}


def new_tokenizer(options: CircuitOptions) -> PreTrainedTokenizerFast:
    """It adds no token of its own accord: append `eos_token` to a completion to teach a model to stop."""
    arithmetic = f"{digits}{OPERATORS}()"
    style = options.trace_style
    wording = write_prompt(style, "") + write_completion(style, ["", ""], options.modulus, "")
    tokens = [*_SPECIAL_TOKENS.values(), *arithmetic, *sorted(set(wording) - set(arithmetic))]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    # Byte-pair encoding with no merges leaves every character a token.
    backend = Tokenizer(models.BPE(vocabulary, merges=[], unk_token=_SPECIAL_TOKENS["unk_token"]))
    backend.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        model_input_names=["input_ids", "attention_mask"],
        clean_up_tokenization_spaces=False,
        **_SPECIAL_TOKENS,
    )
