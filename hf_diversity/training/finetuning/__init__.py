"""Tuning a pretrained language model on prompts and completions, and scoring its answers. See docs/finetuning.md."""
