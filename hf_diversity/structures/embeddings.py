"""Sentence embeddings from a transformers encoder: the mean of its last hidden states."""

from collections.abc import Sequence

import numpy as np
import torch
from tqdm import trange
from transformers import AutoModel, AutoTokenizer

from hf_diversity.core.options import InputError

BATCH_SIZE = 64
MAX_TOKENS = 256


@torch.inference_mode()
def embed(texts: Sequence[str], name: str) -> np.ndarray:
    try:
        tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise InputError(
            f"embedding_model={name!r} cannot be loaded ({str(error).splitlines()[0]}); "
            "name an encoder such as sentence-transformers/all-MiniLM-L6-v2"
        ) from None
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    vectors = np.zeros((len(texts), model.config.hidden_size), np.float32)
    order = np.argsort([len(text) for text in texts], kind="stable")  # so that batches need little padding
    for start in trange(0, len(texts), BATCH_SIZE, desc="Embedding", unit="batch", delay=1, disable=None):
        rows = order[start : start + BATCH_SIZE]
        batch = tokenizer(
            [texts[row] for row in rows], padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
        ).to(model.device)
        mask, states = batch["attention_mask"][..., None], model(**batch).last_hidden_state.float()
        vectors[rows] = ((states * mask).sum(1) / mask.sum(1).clamp(min=1)).cpu().numpy()
    return vectors
