"""Train the one-layer encoder to give a circuit's value modulo 10: accelerate launch recipes/classify.py"""

from hf_diversity import recipe

if __name__ == "__main__":
    recipe.main(preset="classify", tasks=["classify"], description=__doc__)
