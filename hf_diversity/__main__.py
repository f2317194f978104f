"""`accelerate launch -m hf_diversity sweep ...` spreads a command's runs over the launcher's processes."""

from hf_diversity.cli import main

main()
