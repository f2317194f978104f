"""Numbers in place of texts, so that a million prompts can be compared in little memory."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from hf_diversity.core.parallel import map_chunks

NO_KEY = 0


def keys_of(texts: Sequence[str], normal_form: Callable[[str], str]) -> np.ndarray:
    """Equal for texts with one normal form, and `NO_KEY` where that is empty."""

    def keys(chunk: Sequence[str]) -> list[int]:
        forms = (form.encode(errors="surrogatepass") for form in map(normal_form, chunk))
        return [int.from_bytes(hashlib.blake2b(form, digest_size=8).digest()) if form else NO_KEY for form in forms]

    return np.fromiter(map_chunks(keys, texts, "Comparing prompts"), np.uint64)
