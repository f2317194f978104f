"""The GPT-2 that the recipes train, without the defaults that would change an experiment."""

from typing import Any

from transformers import AutoModelForCausalLM, GenerationConfig, GPT2Config

from hf_diversity.models.options import DecoderOptions


def new_decoder(options: DecoderOptions, vocab_size: int, length: int, **token_ids: int) -> Any:
    config_class = GPT2Config
    if options.positions == "relative":
        from hf_diversity.models.relative import RelativeGPT2Config as config_class  # type: ignore[no-redef]
    config = config_class(
        vocab_size=vocab_size,
        n_positions=length,
        n_embd=options.hidden_size,
        n_layer=options.num_layers,
        n_head=options.num_heads,
        embd_pdrop=options.dropout,
        attn_pdrop=options.dropout,
        resid_pdrop=options.dropout,
        initializer_range=options.initializer_range,
        tie_word_embeddings=False,
        **{"bos_token_id": None, "eos_token_id": None} | token_ids,
    )
    model = AutoModelForCausalLM.from_config(config)
    # Otherwise `generate` would sample from the 50 likeliest tokens, fewer than there are facts.
    model.generation_config = GenerationConfig(do_sample=True, top_k=0, max_length=length, **token_ids)
    return model
