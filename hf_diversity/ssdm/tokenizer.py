"""Names for an SSDM's tokens: `g0` is generic, and `s17` and `t17` are the source and target of fact 17."""

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast


def ssdm_tokenizer(num_facts: int = 100, num_generic: int = 3) -> PreTrainedTokenizerFast:
    """A tokenizer that turns rows into readable text and back. It has no special tokens."""
    counts = {"g": num_generic, "s": num_facts, "t": num_facts}
    names = [f"{kind}{index}" for kind, count in counts.items() for index in range(count)]
    tokenizer = Tokenizer(models.WordLevel({name: token for token, name in enumerate(names)}))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_input_names=["input_ids", "attention_mask"])
