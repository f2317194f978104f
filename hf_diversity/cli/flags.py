"""Flat command-line flags, and a YAML file of the same names, for the fields of options classes.

Values stay text here; the options classes convert and check them.
"""

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

import yaml

from hf_diversity.core.options import InputError, Options, unknown
from hf_diversity.core.runs import RECORD, Run


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **settings)
        self.names: list[str] = []
        self.shown_defaults: dict[str, Any] = {}
        """For --help, in place of the fields' own."""

    def add_options(self, title: str, kinds: Iterable[type[Options]], nargs: str = "?") -> None:
        """A flag for each field that has none yet. `nargs="*"` lets each take several values."""
        group = self.add_argument_group(title)
        for name, field in (item for kind in kinds for item in kind.model_fields.items()):
            if name not in self.names:
                text = field.description or ""
                default = self.shown_defaults.get(name, field.default)
                if default not in (None, "", {}) and not field.is_required():
                    text += f" Default: {str(default).lower() if isinstance(default, bool) else default}."
                count = "*" if "list" in str(field.annotation) else nargs
                self.add_flag(name, text, count, group, _choices(field.annotation))

    def add_flag(self, name: str, text: str, nargs: str = "?", group: Any = None, choices: Sequence[str] = ()) -> None:
        """A flag without a value, such as --greedy, means true."""
        self.names.append(name)
        bare: dict[str, Any] = {"const": True, "action": _Once} if nargs == "?" else {"action": "extend"}
        (group or self).add_argument(
            f"--{name}",
            nargs=nargs,
            metavar=f"{{{','.join(choices)}}}" if choices else "X",
            help=text.replace("%", "%%"),
            **bare,
        )

    def read(self, arguments: Sequence[str] | None) -> dict[str, Any]:
        """The given options. Flags win over the file that --config names."""
        arguments = [_underscored(argument) for argument in (sys.argv[1:] if arguments is None else arguments)]
        namespace, rest = self.parse_known_args(arguments)
        for argument in rest:
            if argument.startswith("-"):
                raise unknown("option", argument.lstrip("-").partition("=")[0], self.names)
            raise InputError(f"{argument!r} belongs to no option; each option of {self.prog} takes one value")
        given = {name: _single(value) for name, value in vars(namespace).items()}
        return (_read_config(Path(str(given.pop("config"))).expanduser()) if "config" in given else {}) | given

    def peek(self, arguments: Sequence[str], name: str) -> list[Any]:
        """The values of one option, for deciding which further flags there are."""
        first = Parser(prog=self.prog, add_help=False)
        first.add_flag(name, "", "*")
        first.add_flag("config", "")
        given = vars(first.parse_known_args([_underscored(argument) for argument in arguments])[0])
        found = given.get(name) or (
            _read_config(Path(str(given["config"])).expanduser()) if "config" in given else {}
        ).get(name, [])
        return found if isinstance(found, list) else [found]

    def format_help(self) -> str:
        """Without argparse's first list of every flag."""
        named = [
            f"[{each.dest}]" if each.nargs == "?" else each.dest for each in self._actions if not each.option_strings
        ]
        self.usage = " ".join(["%(prog)s", *named, "[--flag value ...]"])
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(path.read_bytes(), _UniqueKeys)
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold lines of `option: value`, such as `div: 0.2`")
    return content


def run_command(command: Callable[[], object]) -> None:
    """Run a command line's work, with a user's mistake as one line and no traceback."""
    try:
        command()
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("\nStopped. The same command goes on from where this one last saved.", file=sys.stderr)
        sys.exit(130)


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _read_config(path: Path) -> dict[str, Any]:
    """A run's own record gives that run again, whatever its preset has since become."""
    if path.name == RECORD and path.exists():
        return Run(path.parent).config | {"preset": "none", "output_dir": path.parent}
    return read_yaml(path)


class _Once(argparse.Action):
    """argparse would let the later of two values win in silence."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if getattr(namespace, self.dest, values) != values:
            raise InputError(f"{option_string} is given twice; give it once, or use sweep for several values")
        setattr(namespace, self.dest, values)


class _UniqueKeys(yaml.SafeLoader):
    """Keys in any letter case. YAML would let the later of two equal keys win in silence."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        options = {}
        for key, value in node.value:
            name = str(self.construct_object(key)).lower().replace("-", "_")
            if name in options:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} gives {name} a second time")
            options[name] = self.construct_object(value, deep=True)
        return options


def _underscored(argument: str) -> str:
    """--max-steps is --max_steps, as in transformers."""
    flag, equals, value = argument.partition("=")
    return f"--{flag[2:].replace('-', '_')}{equals}{value}" if flag.startswith("--") else argument


def _single(value: Any) -> Any:
    if isinstance(value, list) and len(value) <= 1:
        return value[0] if value else True
    return value
