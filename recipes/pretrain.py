"""Train a small GPT-2 from scratch, on the SSDM or on circuit traces: accelerate launch recipes/pretrain.py"""

from hf_diversity import recipe

if __name__ == "__main__":
    recipe.main(preset="quick", tasks=["ssdm", "traces"], description=__doc__)
