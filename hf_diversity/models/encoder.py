"""The encoder of "Data Diversity for Compositional Generalization" (its table 1), as a stock BERT classifier."""

from typing import Any

from transformers import BertConfig, BertForSequenceClassification

from hf_diversity.models.options import ModelOptions


def new_encoder(options: ModelOptions, vocab_size: int, length: int, num_labels: int) -> Any:
    """It reads its answer off the first token."""
    config = BertConfig(
        vocab_size=vocab_size,
        max_position_embeddings=length,
        hidden_size=options.hidden_size,
        intermediate_size=4 * options.hidden_size,
        num_hidden_layers=options.num_layers,
        num_attention_heads=options.num_heads,
        hidden_dropout_prob=options.dropout,
        attention_probs_dropout_prob=options.dropout,
        initializer_range=options.initializer_range,
        num_labels=num_labels,
        type_vocab_size=1,
        pad_token_id=None,
    )
    return BertForSequenceClassification(config)
