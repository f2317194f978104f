"""Train the one-layer encoder to give a circuit's value modulo 10: accelerate launch recipes/classify.py"""

import sys

from hf_diversity import cli

if __name__ == "__main__":
    cli.main(["classify", *sys.argv[1:]])
