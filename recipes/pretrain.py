"""Train a small GPT-2 from scratch, on fresh rows at every step: accelerate launch recipes/pretrain.py --div 0.2"""

from hf_diversity import recipe

if __name__ == "__main__":
    recipe.main(preset="quick", tasks=["ssdm"], description=__doc__)
