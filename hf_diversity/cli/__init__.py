"""The `hf-diversity` command. Each subcommand declares its flags, and imports its work only when it has read them."""

from hf_diversity.cli.commands import main

__all__ = ["main"]
