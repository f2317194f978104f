"""How far 16 bits take a real model from float32: our path beside transformers' own at the same dtype.

    python benchmarks/precision.py FILE [--models openai-community/gpt2 HuggingFaceTB/SmolLM2-135M] [--rows 16]
    python benchmarks/precision.py --runs RUN ...   # tuned models' scores on their own tests, in each dtype

Each path reads the same rows of FILE, so that no early difference grows into another text. The figures are over the
completions' tokens. Without a GPU the dtype is forced on the CPU.
"""

import argparse
import tempfile

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from hf_diversity.data import collation
from hf_diversity.data.options import DataOptions
from hf_diversity.data.splits import read_test_splits
from hf_diversity.data.tokenization import IGNORED, tokenize
from hf_diversity.models import fused_lora, pretrained
from hf_diversity.models.precision import keep_logits_in_float32
from hf_diversity.report.table import Table
from hf_diversity.training.hardware import choose_device
from hf_diversity.training.scoring import score_saved


class AsOnAGpu(TorchDispatchMode):
    """A GPU adds up a 16-bit matrix product in float32 and rounds once. Many CPUs take 50 times as long over it."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name, first = function.__name__.partition(".")[0], args[0] if args else None
        if name not in ("mm", "addmm", "addmm_", "bmm") or first.is_cuda or first.dtype == torch.float32:
            return function(*args, **kwargs or {})
        result = function(*(each.float() for each in args), **kwargs or {})
        return first.copy_(result) if name == "addmm_" else result.to(first.dtype)


@torch.no_grad()
def logits_of(source, rows, dtype, is_ours):
    model, found = pretrained.load_model(source, dtype, device := choose_device(False)), []
    if is_ours:
        fused_lora.make_fast(model)
        keep_logits_in_float32(model, dtype)
    for row in rows:
        batch = collation.as_tensors(collation.pad([row]))
        inputs = collation.packed(batch, len(row.tokens)) if is_ours else collation.padded(batch)
        is_label = inputs.pop("labels")[0, 1:] != IGNORED
        inputs = {name: value.to(device) if torch.is_tensor(value) else value for name, value in inputs.items()}
        found.append(model(**inputs, use_cache=False).logits[0].float().cpu()[is_label])
    return torch.cat(found).log_softmax(-1)


def compare(found, exact):
    best, second = found.topk(2).values.T
    divergence = (exact.exp() * (exact - found)).sum(-1).mean()
    differs = found.argmax(-1) != exact.argmax(-1)
    return [f"{divergence:.1e}", f"{differs.float().mean():.1%}", f"{(best == second).float().mean():.1%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?")
    parser.add_argument("--runs", nargs="+", default=[])
    parser.add_argument("--models", nargs="+", default=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
    parser.add_argument("--dtypes", nargs="+", default=["bfloat16"], choices=["bfloat16", "float16"])
    parser.add_argument("--rows", type=int, default=16)
    options, lines = parser.parse_args(), []
    transformers.logging.disable_progress_bar()
    for run in options.runs:
        for flag in (None, *options.dtypes):
            print(run, flag or "float32")
            with tempfile.TemporaryDirectory() as folder:
                precision = {"bf16": flag == "bfloat16", "fp16": flag == "float16"}
                score_saved(run, output_dir=folder, disable_tqdm=True, **precision)
    if not options.file:
        return
    examples = next(iter(read_test_splits(options.file, DataOptions(), options.rows).values()))
    for name in options.models:
        source = pretrained.Source.of(name)
        rows = tokenize(pretrained.load_description(source)[1], examples)
        exact = logits_of(source, rows, torch.float32, is_ours=False)
        for dtype in options.dtypes:
            for path in ("transformers", "ours"):
                found = logits_of(source, rows, getattr(torch, dtype), path == "ours")
                lines.append([name, dtype, path, f"{len(exact):,}", *compare(found, exact)])
    print(Table(["model", "dtype", "path", "tokens", "KL from float32", "other top token", "top two tie"], lines))


if __name__ == "__main__":
    with AsOnAGpu():
        main()
