"""Lets `datasets.load_dataset("dataset_scripts/NAME")` reach our builders, with no import by the user.

datasets runs no loading scripts. But each of our dataset cards names `hf-diversity://NAME.json` as its data file, and
pyproject.toml registers the file system below for that protocol, so datasets itself creates it while it reads the
card. At that moment we wrap the function that picks the builder class. Every other dataset passes through untouched.

`get_dataset_builder_class` and `metadata_configs` are undocumented; tests/test_dataset.py holds the contract.
"""

import functools
import pkgutil
from typing import Any, NoReturn

import datasets.load
from fsspec import AbstractFileSystem

PROTOCOL = "hf-diversity"
BUILDERS = {
    "circuits.json": "hf_diversity.integrations.circuits:Circuits",
    "gsm8k.json": "hf_diversity.integrations.gsm8k:GSM8K",
    "scan.json": "hf_diversity.integrations.scan:Scan",
    "ssdm.json": "hf_diversity.integrations.ssdm:SSDM",
}


class BuilderFileSystem(AbstractFileSystem):
    """One empty marker file per builder."""

    protocol = PROTOCOL

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        _route_builders()

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        names = [name for name in BUILDERS if self._strip_protocol(path) in ("", name)]
        return [{"name": name, "size": 0, "type": "file"} for name in names] if detail else names

    def _open(self, path: str, *_: Any, **__: Any) -> NoReturn:
        raise OSError(f"{PROTOCOL}://{path} only marks a generator; load its folder with datasets.load_dataset")


@functools.cache
def _route_builders() -> None:
    stock = datasets.load.get_dataset_builder_class

    @functools.wraps(stock)
    def get_dataset_builder_class(dataset_module: Any, *args: Any, **kwargs: Any) -> Any:
        card = dataset_module.builder_configs_parameters.metadata_configs or {}
        for marker, builder in BUILDERS.items():
            if card.get("default", {}).get("data_files") == f"{PROTOCOL}://{marker}":
                return pkgutil.resolve_name(builder)
        return stock(dataset_module, *args, **kwargs)

    datasets.load.get_dataset_builder_class = get_dataset_builder_class
