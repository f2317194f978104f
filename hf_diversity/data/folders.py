"""Which files of a folder hold which split. Their names say it, as they do for `datasets.load_dataset`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from hf_diversity.core.options import InputError
from hf_diversity.data.files import READ, suffix_of
from hf_diversity.data.json_files import WHOLE

TRAIN, TEST, VALIDATION = "train", "test", "validation"
KEYWORDS = {
    TRAIN: {"train", "training"},
    TEST: {"test", "testing", "eval", "evaluation"},
    VALIDATION: {"validation", "valid", "val", "dev"},
}
_SAVED = "state.json"  # lists the shards that `Dataset.save_to_disk` wrote; the folder's other files are caches
_NO_DATA = {_SAVED, "dataset_dict.json", "dataset_info.json", "dataset_infos.json", "config.json"}
_SHARD = re.compile(r"[-_.](\d+-of-\d+|0\d\d).*")


def role_of(split: str) -> str | None:
    """TRAIN, TEST or VALIDATION, by the first word of the name that means one of them."""
    words = re.findall("[a-z]+", split.lower())
    words[1:-2] = [word for word in words[1:-2] if word in (TRAIN, TEST)]  # not the `valid` of is_it_valid_or_not
    return next((role for word in words for role, keywords in KEYWORDS.items() if word in keywords), None)


def split_files(folder: Path) -> dict[str, list[Path]]:
    """Nothing, if the folder is for `datasets` to load: it has a card that lists its files, or no file that we read."""
    if (folder / _SAVED).is_file() and (folder / "dataset_info.json").is_file():
        return {WHOLE: _saved_shards(folder)}
    if saved := {state.parent.name: _saved_shards(state.parent) for state in sorted(folder.glob(f"*/{_SAVED}"))}:
        return saved
    splits = _by_split(folder, folder.iterdir())
    card = folder / "README.md"
    if TRAIN not in splits and card.is_file() and re.search(b"^configs:", card.read_bytes(), re.MULTILINE):
        return {}
    if TRAIN not in map(role_of, splits):
        splits = _by_split(folder, folder.rglob("*")) | splits
    if splits and not any(map(role_of, splits)):
        return splits | {WHOLE: sorted(file for files in splits.values() for file in files)}
    parts = [split for split in splits if role_of(split) == TRAIN]
    if parts and TRAIN not in splits:
        splits[TRAIN] = sorted(file for split in parts for file in splits[split])
    return splits


def _by_split(folder: Path, paths: Iterable[Path]) -> dict[str, list[Path]]:
    """A split that is there in two formats is read in one."""
    found: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(paths):
        *parents, name = parts = path.relative_to(folder).parts
        is_hidden = any(part.startswith((".", "__", "~$")) for part in parts)
        if (suffix := suffix_of(path)) and path.is_file() and not is_hidden and name not in _NO_DATA:
            stem = _SHARD.sub("", name[: -len(suffix)])
            found[next(filter(role_of, parents), stem)][suffix].append(path)
    return {split: formats[min(formats, key=READ.index)] for split, formats in found.items()}


def _saved_shards(folder: Path) -> list[Path]:
    try:
        return [folder / shard["filename"] for shard in json.loads((folder / _SAVED).read_bytes())["_data_files"]]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder / _SAVED} lists no shards; write the folder again with save_to_disk") from None
