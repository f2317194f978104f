"""LoRA training beside TRL's `SFTTrainer`, and scoring beside transformers' `generate` and `generate_batch`.

    python benchmarks/finetune.py --device cuda --shape gpt2-xl mistral
    python benchmarks/finetune.py --device cpu --shape distilgpt2

It needs `pip install trl`, and on a GPU `liger-kernel` too. Models have random weights and rows have random tokens,
with lengths like GSM8K's, so nothing is downloaded. Every trainer gets the same frozen weights, a rank-16 adapter on
all linear layers, no dropout, the same rows in each step and the loss on completions. A random model never answers, so
each row of the scoring test stops at a length drawn for it.
"""

import argparse
import contextlib
import copy
import functools
import gc
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models
from transformers import AutoModelForCausalLM, GPT2Config, MistralConfig, PreTrainedTokenizerFast, TrainerCallback

from hf_diversity import Task
from hf_diversity.core.runs import Run
from hf_diversity.data import collation
from hf_diversity.data.tokenization import Row
from hf_diversity.evaluation import generation
from hf_diversity.models import fused_lora, memory, pretrained
from hf_diversity.models.precision import keep_logits_in_float32
from hf_diversity.tasks.tokens import Tokens, epoch_order
from hf_diversity.training.assembly import compute_dtype
from hf_diversity.training.config import RunConfig
from hf_diversity.training.options import Launch, RecipeLaunch
from hf_diversity.training.predictor import SinglePredictor
from hf_diversity.training.single_learner import SingleLearner
from hf_diversity.training.trainer import FastTrainer, training_arguments

END = 2
GPT2 = functools.partial(
    GPT2Config, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, bos_token_id=END, eos_token_id=END
)
SHAPES: dict[str, Callable[[], Any]] = {
    "tiny": lambda: GPT2(n_layer=2, n_embd=64, n_head=4, vocab_size=501),
    "distilgpt2": lambda: GPT2(n_layer=6),
    "gpt2-xl": lambda: GPT2(n_layer=48, n_embd=1600, n_head=25),
    "mistral": MistralConfig,
}
MEMORY_LIMIT = 40e9
TUNED = {"gradient_checkpointing": False, "pad_to_multiple_of": None}
TRL_SETTINGS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "padded": TUNED | {"bf16_adapter": True},
    "padding-free": TUNED | {"bf16_adapter": True, "padding_free": True},
    "no-autocast": TUNED | {"bf16_adapter": True, "padding_free": True, "bf16": False},
    "compiled": TUNED | {"bf16_adapter": True, "padding_free": True, "torch_compile": True},
    "liger": TUNED | {"bf16_adapter": True, "padding_free": True, "use_liger_kernel": True},
}


class GivenRows(Tokens):
    def __init__(self, rows: Sequence[Row]) -> None:
        super().__init__()
        self.given, self.longest = rows, max(len(row.tokens) for row in rows)

    def picks(self, start: int, stop: int) -> list[Row]:
        return [self.given[index] for index in epoch_order(start, stop, len(self.given), 0, "order")]

    def rows(self, start: int, stop: int) -> dict[str, np.ndarray]:
        return collation.pad(self.picks(start, stop))

    @classmethod
    def evaluate(cls, members: Any, models: Any) -> Any:
        raise NotImplementedError("scoring is timed apart")


class StepsOnly:
    """A lifecycle that neither scores nor saves."""

    start, live = 0, True

    def __init__(self, learner: SingleLearner) -> None:
        self.learner = learner

    def begin(self) -> None: ...

    def after_step(self, step: int, losses: torch.Tensor) -> list[Any]:
        return []

    def training_losses(self, step: int) -> list[float]:
        return [float("nan")]


class Bench:
    def __init__(self, shape: str, options: argparse.Namespace) -> None:
        self.shape, self.options, self.device = shape, options, torch.device(options.device)
        if self.device.type == "cuda":
            self.device = torch.device("cuda", 0)
        torch.manual_seed(0)
        with self.device:
            self.base = AutoModelForCausalLM.from_config(
                SHAPES[shape](), dtype=compute_dtype(Launch(), self.device)
            ).eval()
        self.rows = self._draw_rows(2_000)

    def _draw_rows(self, count: int) -> list[Row]:
        """Under GPT-2's tokenizer, GSM8K's questions have 57 tokens on average, and its solutions 98."""
        random, scale = np.random.default_rng(0), self.options.length_scale * (1.2 if self.shape == "mistral" else 1)
        lengths = (random.lognormal(np.log([53, 89]), [0.36, 0.43], (count, 2)).clip(10, [200, 300]) * scale).astype(
            int
        )
        draw = functools.partial(random.integers, END + 1, self.base.config.vocab_size)
        return [Row([*map(int, draw(size=(prompt + answer,))), END], int(prompt)) for prompt, answer in lengths]

    def config(self, num_steps: int = 1) -> RunConfig:
        sizes = {"max_steps": num_steps, "batch_size": self.options.batch_size}
        return RunConfig.of(Task, {"model_name_or_path": self.shape, **sizes})

    def adapted(self, fast: bool, moved: bool = False) -> Any:
        """A new adapter changes nothing and has no gradient in half its weights, unless it is `moved`."""
        model = pretrained.with_adapter(pretrained.copy_of(self.base), self.config().model, 0)
        torch.manual_seed(1)
        for name, weight in model.named_parameters():
            if moved and "lora_B" in name:
                torch.nn.init.normal_(weight, std=0.002)
        if fast:
            fused_lora.make_fast(model)
            keep_logits_in_float32(model, self.base.dtype)
        return model

    def learner(self, model: Any, num_steps: int = 1) -> SingleLearner:
        tokens, dtype = GivenRows(self.rows), self.base.dtype
        max_tokens = memory.fit_training(model, tokens.longest, self.device, dtype)
        return SingleLearner(self.config(num_steps), SinglePredictor(model, tokens, self.device, dtype), max_tokens, {})

    def steps(self, count: int) -> list[list[Row]]:
        size = self.options.batch_size
        return [GivenRows(self.rows).picks(step * size, (step + 1) * size) for step in range(count)]

    def now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.process_time() if self.options.cpu_time else time.perf_counter()

    @contextlib.contextmanager
    def trial(self, name: str) -> Iterator[list[str]]:
        """Print one contender's findings, or its failure, and go on."""
        gc.collect()
        torch.backends.cuda.enable_cudnn_sdp(False)
        if is_gpu := self.device.type == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        found: list[str] = []
        began = time.perf_counter()
        try:
            yield found
        except Exception:
            found.append("FAILED\n" + traceback.format_exc(limit=-6)[-1_500:])
        if is_gpu:
            found.append(f"peak {torch.cuda.max_memory_reserved() / 1e9:.1f} GB")
        print(f"{self.shape} | {name} | {' | '.join(found)} | took {time.perf_counter() - began:.0f} s", flush=True)

    def time_trainer(self, trainer: Any, num_steps: int) -> str:
        """The speed after the warm-up steps, and the mean loss, which is the same for the same number of steps."""
        marks, warmup, now = {}, self.options.warmup_steps, self.now

        class Clock(TrainerCallback):
            def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
                if state.global_step in (warmup, (warmup + num_steps) // 2, num_steps):
                    marks[state.global_step] = now()

        trainer.remove_callback(transformers.PrinterCallback)
        trainer.add_callback(Clock())
        marks[0] = now()
        loss = trainer.train().training_loss
        tokens = [sum(len(row.tokens) for row in rows) for rows in self.steps(num_steps)]
        whole, late = (
            sum(tokens[start:]) / (marks[num_steps] - marks[start]) for start in (warmup, (warmup + num_steps) // 2)
        )
        return f"{whole:,.1f} tokens/s ({late:,.1f} in the second half) | mean loss of {num_steps} steps {loss:.4f}"

    def train_ours(self, num_steps: int, folder: str) -> str:
        launch = RecipeLaunch(use_cpu=self.device.type == "cpu", disable_tqdm=True)
        args = training_arguments(self.config(num_steps), Run(Path(folder)), launch)
        lifecycle: Any = StepsOnly(self.learner(self.adapted(fast=True), num_steps))
        return self.time_trainer(FastTrainer(lifecycle, args, launch), num_steps)

    def train_trl(self, num_steps: int, folder: str, bf16_adapter: bool = False, **settings: Any) -> str:
        import datasets
        from trl import SFTConfig, SFTTrainer

        datasets.disable_progress_bars()
        torch.backends.cuda.enable_cudnn_sdp(not settings)  # cuDNN plans anew for each length
        if self.device.type == "cpu":
            settings |= {"use_cpu": True}
        rows = [row for rows in self.steps(num_steps) for row in rows]
        masks = [[0] * row.prompt_length + [1] * (len(row.tokens) - row.prompt_length) for row in rows]
        dataset = datasets.Dataset.from_dict({"input_ids": [row.tokens for row in rows], "completion_mask": masks})
        words = Tokenizer(models.WordLevel({"<pad>": 0, "<unk>": 1, "</s>": END}, "<unk>"))
        args = SFTConfig(
            folder,
            max_steps=num_steps,
            per_device_train_batch_size=self.options.batch_size,
            learning_rate=self.config().learning_rate,
            completion_only_loss=True,
            train_sampling_strategy="sequential",
            max_length=None,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **settings,
        )
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="</s>")
        model = self.adapted(fast=False)
        for weight in model.parameters() if bf16_adapter else ():
            weight.data = weight.data.to(self.base.dtype)
        return self.time_trainer(SFTTrainer(model, args, train_dataset=dataset, processing_class=tokenizer), num_steps)

    def parity(self) -> str:
        """The fast path's loss and gradient against the plain path's, on the second of two steps."""
        results = []
        for fast in (False, True):
            learner = self.learner(self.adapted(fast, moved=True))
            losses = [float(learner.backward(learner.draw(start, start + 4), 1)) for start in (0, 4)]
            results.append((losses[-1], learner.flat))
        (plain_loss, plain), (fast_loss, fast_grad) = results
        error = (fast_grad - plain).norm() / plain.norm()
        return f"loss {fast_loss:.5f} against {plain_loss:.5f} | relative error of the gradient {error:.1e}"

    def completions(self, count: int) -> list[generation.Completion]:
        limit = max(len(row.tokens) - row.prompt_length for row in self.rows[: self.options.problems])
        return [
            generation.Completion(
                row.prompt, limit, {END}, functools.partial(_is_as_long, len(row.tokens) - row.prompt_length)
            )
            for row in self.rows[:count]
        ]

    def score_ours(self) -> str:
        model, completions = self.adapted(fast=True, moved=True), self.completions(self.options.problems)
        began = self.now()
        generation.generate(model, completions)
        rate = len(completions) / (self.now() - began)
        plain, agreed = self.adapted(fast=False, moved=True), []
        for each in completions[:8]:
            with torch.no_grad():
                logits = plain(torch.tensor([each.prompt + each.tokens[:-1]], device=self.device)).logits
            agreed += (logits[0, len(each.prompt) - 1 :].argmax(-1).cpu() == torch.tensor(each.tokens)).tolist()
        return f"{rate:.2f} problems/s | {np.mean(agreed):.1%} of {len(agreed)} tokens are the plain model's choice"

    @torch.no_grad()
    def score_plainly(self, batch_size: int) -> str:
        """Batches in their given order, each until its last row has stopped. A sample stands for all the problems."""
        model, count = self.adapted(fast=False, moved=True), max(batch_size, self.options.plain_problems)
        completions = self.completions(min(count, self.options.problems))
        began = self.now()
        for start in range(0, len(completions), batch_size):
            generation.generate_padded(model, completions[start : start + batch_size])
        return f"{len(completions) / (self.now() - began):.2f} problems/s, on {len(completions)} problems"

    def score_continuously(self) -> str:
        """The manager behind `generate_batch`, which alone takes a length for each row. The adapter is merged."""
        model, rows = (
            copy.deepcopy(self.adapted(fast=False, moved=True)).merge_and_unload(),
            self.rows[: self.options.problems],
        )
        greedy = transformers.GenerationConfig(do_sample=False, eos_token_id=-1)
        sizes = {} if self.device.type == "cuda" else {"num_blocks": 2 * len(rows), "max_batch_tokens": 512}
        with model.continuous_batching_context_manager(
            greedy, continuous_batching_config=transformers.ContinuousBatchingConfig(**sizes)
        ) as manager:
            began = self.now()
            for row in rows:
                manager.add_request(row.prompt, max_new_tokens=len(row.tokens) - row.prompt_length)
            written = sum(len(manager.get_result(timeout=600).generated_tokens) for _ in rows)
            rate = len(rows) / (self.now() - began)
        assert written == sum(len(row.tokens) - row.prompt_length for row in rows)
        return f"{rate:.2f} problems/s"


def _is_as_long(length: int, tokens: Sequence[int]) -> bool:
    return len(tokens) >= length


@contextlib.contextmanager
def _within(limit: float, device: torch.device) -> Iterator[None]:
    """Make a GPU refuse more than `limit` bytes."""
    if device.type == "cuda":
        torch.cuda.set_per_process_memory_fraction(min(1.0, limit / torch.cuda.mem_get_info()[1]))
    try:
        yield
    finally:
        if device.type == "cuda":
            torch.cuda.set_per_process_memory_fraction(1.0)


def measure(shape: str, options: argparse.Namespace, folder: str) -> None:
    bench = Bench(shape, options)
    for _ in range(options.rounds):
        if "trl" in options.parts:
            for name in options.trl:
                with bench.trial(f"train, TRL {name}") as found:
                    found.append(bench.train_trl(options.steps, folder, **TRL_SETTINGS[name]))
        if "train" in options.parts:
            with bench.trial("train, ours") as found, _within(MEMORY_LIMIT, bench.device):
                found.append(bench.train_ours(options.our_steps or options.steps, folder))
        if "generate" in options.parts:
            for size in options.plain_batch_sizes:
                with bench.trial(f"score, generate in batches of {size}") as found:
                    found.append(bench.score_plainly(size))
        if "generate_batch" in options.parts:
            with bench.trial("score, generate_batch") as found:
                found.append(bench.score_continuously())
        if "score" in options.parts:
            with bench.trial("score, ours") as found:
                found.append(bench.score_ours())
    if "parity" in options.parts:
        with bench.trial("parity") as found:
            found.append(bench.parity())


def main() -> None:
    parts = ["trl", "train", "generate", "generate_batch", "score", "parity"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--shape", choices=SHAPES, nargs="+", default=["distilgpt2"])
    parser.add_argument("--parts", choices=parts, nargs="+", default=parts)
    parser.add_argument("--trl", choices=TRL_SETTINGS, nargs="+", help="Default: all; on a CPU, all but liger.")
    parser.add_argument("--batch_size", type=int, default=16)
    parser.add_argument("--steps", type=int, default=12, help="Steps for each trainer, with the warm-up.")
    parser.add_argument("--our_steps", type=int, help="More steps for ours, which records each new shape once.")
    parser.add_argument("--warmup_steps", type=int, default=4)
    parser.add_argument("--problems", type=int, default=500)
    parser.add_argument("--plain_problems", type=int, default=128, help="The sample on which `generate` is timed.")
    parser.add_argument("--plain_batch_sizes", type=int, nargs="+", default=[64])
    parser.add_argument("--length_scale", type=float, default=1.0, help="Shorten the rows, for a slow machine.")
    parser.add_argument("--rounds", type=int, default=1, help="Take turns this many times, to see the noise.")
    parser.add_argument("--cpu_time", action="store_true", help="Count CPU seconds, on a busy machine with one thread.")
    options = parser.parse_args()
    options.trl = options.trl or [name for name in TRL_SETTINGS if name != "liger" or options.device == "cuda"]
    transformers.logging.set_verbosity_error()
    name = torch.cuda.get_device_name() if options.device == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    print(f"{name}, torch {torch.__version__}, transformers {transformers.__version__}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for shape in options.shape:
            measure(shape, options, folder)


if __name__ == "__main__":
    main()
