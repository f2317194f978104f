"""A tokenizer that is fitted to a table, for a model from scratch.

A word is one token if training has it, and any other text is spelled out in bytes, so nothing is lost. A number is its
digits. Each text is read as if a space came before it, so a word is the same token at the start as elsewhere. The
tokenizer closes a prompt with `<sep>`, from which the model knows that its turn has come.
"""

from collections import Counter
from collections.abc import Sequence

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from hf_diversity.data.example import Example

MAX_TOKENS = 8_192
PAD, END, SEPARATOR = SPECIAL_TOKENS = "<pad>", "<eos>", "<sep>"
_PIECE = r" ?\p{L}(?:[\p{L}\p{M}\p{N}_]|\.(?=\p{L}))*| ?\p{N}| ?[^\s\p{L}\p{N}]|\s+(?!\S)|\s+"


def fit_tokenizer(examples: Sequence[Example]) -> PreTrainedTokenizerFast:
    pieces = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(_PIECE), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    texts = (text for example in examples for text in (example.prompt, example.completion))
    counts = Counter(piece for text in texts for piece, _ in pieces.pre_tokenize_str(f" {text}"))
    words = sorted(counts, key=lambda word: (-counts[word], word))
    tokens = list(dict.fromkeys([*SPECIAL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet()), *words]))[:MAX_TOKENS]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    backend = Tokenizer(models.BPE(vocabulary, merges=[], ignore_merges=True))
    backend.normalizer, backend.pre_tokenizer = normalizers.Prepend(" "), pieces
    backend.post_processor = processors.TemplateProcessing(
        f"$A {SEPARATOR}", None, [(SEPARATOR, vocabulary[SEPARATOR])]
    )
    backend.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", 1, 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token=PAD,
        eos_token=END,
        sep_token=SEPARATOR,
        model_input_names=["input_ids", "attention_mask"],
        clean_up_tokenization_spaces=False,
    )
