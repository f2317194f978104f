"""A stack of narrow GPT-2s, run forward and backward by the kernels of `gpu_layers`."""

import itertools
from typing import Any

import torch
import triton
import triton.language as tl
from jaxtyping import Float, Int
from torch import Tensor

from hf_diversity.kernels import gpu_layers

Tokens = Int[Tensor, "run row position"]
Stream = Float[Tensor, "run row position width"]


class FusedGPT2:
    """`weights` are GPT-2's parameters, in its order, with the runs as their first axis."""

    def __init__(self, weights: dict[str, Tensor], num_heads: int, low: torch.dtype = torch.bfloat16) -> None:
        self.weights, self.num_heads, self.low = weights, num_heads, low
        self.sizes = [weight[0].numel() for weight in weights.values()]
        self.offsets = dict(zip(weights, itertools.accumulate(self.sizes, initial=0), strict=False))
        _, self.vocab_size, self.width = weights["lm_head.weight"].shape
        self.branches = [name for name in weights if name.endswith(("ln_1.weight", "ln_2.weight"))]

    def __call__(self, input_ids: Tokens, **_: Any) -> dict[str, Float[Tensor, "run row 1 vocab"]]:
        """The last position's logits, as a roll-out needs them. Recomputing the prefix costs less than a cache."""
        params, stream = self._flat_weights(), self._embed(input_ids)
        for name in self.branches:
            self._branch(name, stream, stream, params)
        gain, shift = (self.weights[f"transformer.ln_f.{kind}"][:, None] for kind in ("weight", "bias"))
        normed = torch.nn.functional.layer_norm(stream[:, :, -1], (self.width,)) * gain + shift
        return {"logits": (normed @ self.weights["lm_head.weight"].mT)[:, :, None]}

    def gradients(
        self, input_ids: Tokens, labels: Tokens, shares: Float[Tensor, "run row position"]
    ) -> tuple[Float[Tensor, " run"], dict[str, Tensor]]:
        """Each run's loss, the sum of its tokens' cross-entropies times their shares, and that loss's gradients."""
        input_ids, labels = input_ids.int().contiguous(), labels.int().contiguous()
        params, streams = self._flat_weights(), [self._embed(input_ids)]
        for name in self.branches:
            streams.append(torch.empty_like(streams[0]))
            self._branch(name, streams[-2], streams[-1], params)

        grads = params.new_empty(len(params), _num_chunks(input_ids), params.shape[1])
        d_stream, losses, vocab = torch.empty_like(streams[0]), shares.new_empty(shares.shape), _block(self.vocab_size)
        extra = labels, shares.contiguous(), losses, self.vocab_size
        self._launch("head", "transformer.ln_f.weight", streams.pop(), d_stream, params, grads, *extra, VOCAB=vocab)
        for name in reversed(self.branches):
            self._branch(name, streams.pop(), d_stream, params, grads)
        length, first = input_ids.shape[2], "transformer.wte.weight"
        tiles = {"VOCAB": vocab, "BLOCK": _block(length)}
        self._launch("embeddings_backward", first, input_ids, d_stream, params, grads, self.vocab_size, **tiles)
        unused = self.offsets["transformer.wpe.weight"] + length * self.width
        grads[..., unused : self.offsets[self.branches[0]]] = 0  # positions past the rows' end

        parts = grads.sum(1).split(self.sizes, 1)
        return losses.sum((1, 2)), {
            name: part.contiguous().view_as(weight)
            for (name, weight), part in zip(self.weights.items(), parts, strict=True)
        }

    def _flat_weights(self) -> Float[Tensor, "run parameter"]:
        return torch.cat([weight.detach().flatten(1) for weight in self.weights.values()], 1)

    def _embed(self, input_ids: Tokens) -> Stream:
        tokens, positions = (self.weights[f"transformer.{table}.weight"].detach() for table in ("wte", "wpe"))
        picks = input_ids.long().flatten(1)[..., None].expand(-1, -1, self.width)
        return tokens.gather(1, picks).view(*input_ids.shape, -1).add_(positions[:, None, : input_ids.shape[2]])

    def _branch(self, name: str, stream: Stream, out: Stream, params: Tensor, grads: Tensor | None = None) -> None:
        """Forward into `out` or, given `grads`, backward from and into `out`."""
        arguments = name, stream, out, params, params if grads is None else grads
        backward = grads is not None
        if name.endswith("ln_2.weight"):
            return self._launch("mlp", *arguments, BACKWARD=backward)
        scratch = stream.new_empty(4 * stream.numel() if backward else 0, dtype=self.low)
        self._launch(
            "attention", *arguments, scratch, HEADS=self.num_heads, BLOCK=_block(stream.shape[2]), BACKWARD=backward
        )
        if backward:
            self._launch("attention_backward", *arguments, scratch)

    def _launch(
        self,
        kernel: str,
        name: str,
        given: Tensor,
        out: Tensor,
        params: Tensor,
        grads: Tensor,
        *extra: Any,
        **tiles: Any,
    ) -> None:
        """Run `kernel` on the layer whose first parameter is `name`."""
        (num_runs, batch, length, _), offset = out.shape, self.offsets[name]
        getattr(gpu_layers, kernel)[batch if kernel == "attention" else _num_chunks(out), num_runs](
            given, out, params[..., offset:], grads[..., offset:], params.shape[1], batch, length, *extra,
            WIDTH=self.width, LOW=tl.bfloat16 if self.low == torch.bfloat16 else tl.float32, num_stages=2, **tiles,
        )  # fmt: skip


def _num_chunks(batch: Tensor) -> int:
    return triton.cdiv(batch.shape[1], gpu_layers.SEQUENCES.value)


def _block(size: int) -> int:
    return max(16, triton.next_power_of_2(size))
