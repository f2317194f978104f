"""Time and peak memory of every dataset, metric, recipe and command, as users call them, on settings not tuned to.

    python benchmarks/everything.py [--gsm8k FOLDER] [--only WORD ...]

Each case runs in a fresh process at a small size and at a large one. A command's time includes its start-up; a call's
leaves out the imports. The last cases run training.py and finetune.py, which time the stock trainers beside ours.
With OMP_NUM_THREADS=1 a command's time is processor time, which suits a busy machine.
"""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import made_up
import psutil

from hf_diversity.data import tables

HERE = Path(__file__).resolve().parent
CALL = f"{sys.executable} {HERE / 'calls.py'}"
WORLD = "--num_facts 1000 --seq_len 128 --num_generic 20"
BRIEFLY = "--num_evals 2 --test_size 64 --disable_tqdm"
CIRCUITS = f"--depth 5 --component_depth 2 {BRIEFLY}"
TUNED = "--depth 3 --num_realizations 20 --trace_style compact --disable_tqdm"
SMALL_LORA = f"--model_name_or_path distilbert/distilgpt2 {TUNED} --test_size 20 --max_steps 5"
RECIPE = f"accelerate launch {HERE.parent}/recipes"
SSDM_METRICS = ("acc_fact", "acc_pos", "acc_mem", "loss_fact", "loss_pos", "loss_stat")

# name: the unit of size, the two sizes, the command, and the stock way's command, which is timed at the small size
CASES = {
    "dataset ssdm, defaults": ("rows", 10_000, 1_000_000, f"{CALL} ssdm {{n}} usual", f"{CALL} stock_ssdm {{n}} usual"),
    "dataset ssdm": ("rows", 10_000, 1_000_000, f"{CALL} ssdm {{n}} wide", f"{CALL} stock_ssdm {{n}} wide"),
    "dataset circuits": ("rows", 10_000, 100_000, f"{CALL} circuits {{n}}", None),
    "dataset gsm8k": ("rows", 500, 5_000, f"{CALL} gsm8k {{n}}", None),
    **{
        f"metric {name}": ("rows", 32, 2_560, f"{CALL} metric {{n}} {name}", f"{CALL} stock_metric {{n}} {name}")
        for name in SSDM_METRICS
    },
    **{f"metric {name}": ("texts", 500, 10_000, f"{CALL} texts {{n}} {name}", None) for name in ("acc_trace", "acc_answer")},
    **{f"match {kind}": ("texts", 100, 10_000, f"{CALL} answers {{n}} {kind}", None) for kind in made_up.ANSWERS},
    **{f"read {suffix}": ("rows", 1_000, 100_000, f"{CALL} read {{n}} sql-{{n}}.{suffix}", None) for suffix in made_up.FORMATS},
    **{f"audit {kind}": ("rows", 1_000, 100_000, f"hf-diversity audit {kind}-{{n}}.jsonl", None) for kind in made_up.STRUCTURES},
    "recipe pretrain": ("steps", 20, 200, f"{RECIPE}/pretrain.py {WORLD} {BRIEFLY} --max_steps {{n}} --output_dir p{{n}}", None),
    "recipe pretrain, traces": ("steps", 10, 100, f"{RECIPE}/pretrain.py --task traces {CIRCUITS} --max_steps {{n}}", None),
    **{
        f"command pretrain, {kind}": ("steps", 10, 100, f"hf-diversity pretrain --model_type {kind} {BRIEFLY} --max_steps {{n}}", None)
        for kind in ("llama", "gpt_neox", "mamba")
    },
    "command pretrain, table": ("rows", 1_000, 100_000, f"hf-diversity pretrain --dataset brackets-{{n}}.jsonl {BRIEFLY} --max_steps 50", None),
    "recipe classify": ("steps", 100, 1_000, f"{RECIPE}/classify.py {CIRCUITS} --max_steps {{n}}", None),
    "recipe finetune": ("steps", 5, 50, f"{RECIPE}/finetune.py {TUNED} --test_size 10 --max_steps {{n}}", None),
    "command score": ("problems a split", 10, 100, f"hf-diversity score distilbert/distilgpt2 {TUNED} --test_size {{n}}", None),
    "command sweep": ("runs", 2, 20, f"hf-diversity sweep {WORLD} {BRIEFLY} --max_steps 5 --seed {{range}} --output_dir s{{n}}", None),
    "command sweep, LoRA": ("runs", 1, 4, f"hf-diversity sweep {SMALL_LORA} --learning_rate {{rates}} --output_dir l{{n}}", None),
    "command preview": ("rows", 1_000, 100_000, "hf-diversity preview sql-{n}.csv", None),
    "command report": ("runs", 2, 20, "hf-diversity report s{n}", None),
    "command analyze": ("rows a pair", 2, 6, "hf-diversity analyze p20 --rows_per_pair {n} --rows_per_fact 2", None),
    "command plan": ("steps", 4, 40, "hf-diversity plan --budget 3000 --depth 4 --num_pilots 3 --num_seeds 2 --test_size 64 --max_steps {n}", None),
    "command plan, table": ("rows", 2_000, 100_000, "hf-diversity plan brackets-{n}.jsonl --budget 200 --num_seeds 2 --max_steps 20 --test_size 32", None),
    "command bound": ("rows", 1_000, 10**9, "hf-diversity bound --budget {n}", None),
    "command audit, GSM8K": ("rows", 747, 74_730, "hf-diversity audit rows{n}.jsonl", None),
    "command select": ("rows", 1_000, 100_000, "hf-diversity select json-{n}.jsonl --budget {tenth}", None),
    "command variants": ("rows", 747, 74_730, "hf-diversity variants rows{n}.jsonl --output v{n}.jsonl", None),
}  # fmt: skip
STEPS = {
    "step paper": "training.py",
    "step traces": "training.py --preset traces",
    "step pilot": "training.py --preset scratch --dataset arithmetic-1000.jsonl",
    "step classify": "training.py --preset classify",
    "step authors": "training.py --preset authors --lap_steps 5",
    "step wide world": f"training.py {WORLD} --test_size 32 --lap_steps 4",
    "step 10 layers": "training.py --num_layers 10 --test_size 32 --lap_steps 5",
    "step width 128": "training.py --hidden_size 128 --test_size 32 --lap_steps 5",
    "step depth 5": "training.py --preset traces --depth 5 --test_size 32 --lap_steps 2",
    "step finetune": "finetune.py --batch_size 8 --steps 4 --warmup_steps 1 --problems 64 --plain_problems 32 --plain_batch_sizes 32",
}  # fmt: skip


def prepared(command):
    """The command's words. The made-up files among them are written."""
    for name in re.findall(r"\b[a-z]+-\d+\.[a-z.]+\b", command):
        if not Path(name).exists():
            made_up.write(name)
    return command.split()


def now():
    if os.environ.get("OMP_NUM_THREADS") != "1":
        return time.perf_counter()
    return os.times().children_user + os.times().children_system


def measure(command, size):
    """Seconds, and the most bytes that the process and its children held together."""
    few = range(min(size, 100))
    lists = {"range": " ".join(map(str, few)), "rates": " ".join(f"{1 + each}e-4" for each in few)}
    words = prepared(command.format(n=size, tenth=size // 10, **lists))
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryDirectory() as cache:
        began, peak = now(), 0
        job = psutil.Popen(words, stdout=output, stderr=output, env=os.environ | {"HF_DATASETS_CACHE": cache})
        while job.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (job, *job.children(recursive=True))))
            time.sleep(0.05)
        seconds = now() - began
        output.seek(0)
        text = output.read()
    if job.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{text[-2_000:]}")
    return float(text.split()[-1]) if command.startswith(CALL) else seconds, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gsm8k", default="openai/gsm8k", help="A folder with train.jsonl and test.jsonl.")
    parser.add_argument("--only", nargs="+", default=[""], help="Only the cases whose name holds one of these.")
    options = parser.parse_args()
    splits = {split: tables.read_rows(options.gsm8k, split) for split in ("train", "test")}
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for split, rows in splits.items():
            tables.write_rows(f"gsm8k/{split}.jsonl", rows)
        for size in (747, 74_730):
            tables.write_rows(f"rows{size}.jsonl", (splits["train"] * 10)[:size])
        print("| Case | Sizes | Seconds | Peak GB | Stock, at the small size |\n|---|---|---|---|---|")
        for name, (unit, *sizes, command, stock) in CASES.items():
            if any(word in name for word in options.only):
                (small, small_peak), (large, large_peak) = (measure(command, size) for size in sizes)
                baseline = measure(stock, sizes[0])[0] if stock else None
                print(
                    f"| {name} | {sizes[0]:,} and {sizes[1]:,} {unit} | {small:.3g} and {large:.3g} | "
                    f"{small_peak / 1e9:.1f} and {large_peak / 1e9:.1f} |",
                    f"{baseline:.3g} s, {baseline / small:.1f}x |" if baseline else "|",
                    flush=True,
                )
        for name, command in STEPS.items():
            if any(word in name for word in options.only):
                script, *flags = prepared(command)
                subprocess.run([sys.executable, HERE / script, *flags], check=True)


if __name__ == "__main__":
    main()
