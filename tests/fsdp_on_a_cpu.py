"""Runs a command, or with `callback` a user's own Trainer, under accelerate's FSDP on a CPU.

accelerate turns FSDP on only for accelerators, although torch can shard on a CPU. This lifts that one condition.
"""

import sys

import datasets
import transformers
from accelerate.state import AcceleratorState, PartialState
from accelerate.utils import DistributedType
from torch.distributed.tensor import DTensor

from hf_diversity import SSDMCallback, cli

stock_state, stock_train = AcceleratorState.__init__, transformers.Trainer.train


def with_fsdp(state, *args, fsdp_plugin=None, **kwargs):
    stock_state(state, *args, fsdp_plugin=fsdp_plugin, **kwargs)
    if fsdp_plugin:
        state.distributed_type = PartialState._shared_state["distributed_type"] = DistributedType.FSDP
        state.fsdp_plugin = fsdp_plugin


def train(trainer):
    stock_train(trainer)
    if any(isinstance(weight, DTensor) for weight in trainer.model.parameters()):
        print("The model was sharded.", flush=True)


AcceleratorState.__init__, transformers.Trainer.train = with_fsdp, train
if sys.argv[1] == "callback":
    rows = datasets.load_dataset("dataset_scripts/ssdm", split="train", train_size=16)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=203, n_embd=8, n_layer=1, n_head=1))
    args = transformers.TrainingArguments(sys.argv[2], max_steps=2, use_cpu=True, save_strategy="no")
    callbacks = [SSDMCallback(test_size=4, num_evals=2)]
    transformers.Trainer(
        model, args, None, rows.add_column("labels", rows["input_ids"][:]), callbacks=callbacks
    ).train()
else:
    cli.main()
