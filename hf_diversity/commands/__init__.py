"""Subcommands of `hf-diversity`. Each declares its flags, and imports its work only when it has read them."""
