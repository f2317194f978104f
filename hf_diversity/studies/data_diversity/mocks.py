"""What the smoke scale uses in place of downloads: tiny random models, and a few made-up word problems."""

from pathlib import Path

from hf_diversity.core.files import PARTIAL
from hf_diversity.data.tables import Row, write_rows

ARCHITECTURES = ("gpt2", "mistral")
GOODS = {
    "train": ("pens", "cups", "hats", "keys", "maps", "jars", "toys", "rugs", "nails", "lamps", "books", "shells"),
    "test": ("kites", "drums", "ropes", "vases"),
}


def model_folder(folder: Path, architecture: str) -> Path:
    return folder / "stand-ins" / f"tiny-{architecture}"


def write_models(folder: Path) -> None:
    for architecture in ARCHITECTURES:
        if not (path := model_folder(folder, architecture)).exists():
            write_tiny_model(path, architecture)


def write_tiny_model(path: Path, architecture: str) -> None:
    """Its tokens are bytes, so it reads any text."""
    import torch
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    tokens = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    sizes = {"vocab_size": len(tokens), "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"max_position_embeddings": 4_096, "bos_token_id": 0, "eos_token_id": 0}
    sizes |= {"intermediate_size": 64, "num_key_value_heads": 1} if architecture == "mistral" else {}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(architecture, **sizes))
    transformers.logging.disable_progress_bar()
    partial = path.with_name(path.name + PARTIAL)
    model.save_pretrained(partial)
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=tokens[0]).save_pretrained(partial)
    partial.rename(path)


def write_problems(folder: Path) -> Path:
    """A run's config holds a digest of its files, so these are needed even to plan the runs."""
    path = folder / "stand-ins" / "problems"
    for split, goods in GOODS.items():
        write_rows(path / f"{split}.jsonl", [_problem(*each) for each in enumerate(goods, 13)])
    return path


def _problem(count: int, goods: str) -> Row:
    question = f"Anna has {count} {goods} and buys 48 more. How many {goods} does she have?"
    return {"question": question, "answer": f"She has {count} + 48 = {count + 48} {goods}.\n#### {count + 48}"}
