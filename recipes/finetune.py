"""Tune a pretrained language model with LoRA: accelerate launch recipes/finetune.py --model_name_or_path gpt2"""

import sys

from hf_diversity import cli

if __name__ == "__main__":
    cli.main(["finetune", *sys.argv[1:]])
