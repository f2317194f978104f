"""Tune a pretrained language model with LoRA: accelerate launch recipes/finetune.py --model_name_or_path gpt2"""

from hf_diversity import recipe

if __name__ == "__main__":
    recipe.main(preset="finetune", tasks=["circuits", "gsm8k", "table"], description=__doc__)
