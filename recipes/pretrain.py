"""Train a small GPT-2 from scratch, on the SSDM or on circuit traces: accelerate launch recipes/pretrain.py"""

import sys

from hf_diversity import cli

if __name__ == "__main__":
    cli.main(["pretrain", *sys.argv[1:]])
