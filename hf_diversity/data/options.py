"""How a table's columns become examples. Every command that reads a user's data takes these options."""

import re
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from hf_diversity.core.options import InputError, Options

TEMPLATE_PART = re.compile(r"\{\{|\}\}|\\\\|\\n|\{([^{}]+)\}")
Names = Annotated[str, BeforeValidator(lambda value: ",".join(map(str, value)) if isinstance(value, list) else value)]


class DataOptions(Options):
    prompt_column: str | None = None
    """What the model is given, or a whole chat. By default a usual name, such as prompt or question."""
    completion_column: str | None = None
    """What it learns to write, such as a worked solution. By default a usual name, such as completion or answer."""
    answer_column: str | None = None
    """What a generated completion is judged by. By default answer, or else the completion."""
    prompt_template: str | None = None
    """Build the prompt from several columns, as in '{context}\\n{question}'."""
    column_names: Names | None = None
    """The names of the columns of a CSV, TSV or Excel file that has no header, as in prompt,completion."""

    @model_validator(mode="after")
    def _check_prompt(self) -> Self:
        if self.prompt_column and self.prompt_template:
            raise InputError("prompt_column and prompt_template both say what the prompt is; give one")
        if self.prompt_template is not None and not self.template_columns:
            raise InputError(f"prompt_template={self.prompt_template!r:.80} names no column; write one as {{question}}")
        return self

    @property
    def template_columns(self) -> list[str]:
        return [name for name in TEMPLATE_PART.findall(self.prompt_template or "") if name]

    @property
    def named_columns(self) -> tuple[str, ...]:
        """Every column that the user named, also in the `_column` options of a subclass."""
        given = (getattr(self, field) for field in type(self).model_fields if field.endswith("_column"))
        return (*filter(None, given), *self.template_columns)


class ColumnOptions(DataOptions):
    """For the commands that read one split."""

    split: str | None = None
    """The split to read from a folder, a Hub dataset or a workbook. By default the only one, or else train."""


class PreviewOptions(ColumnOptions):
    model_name_or_path: str | None = None
    """Show the rows in this model's tokens and chat template. Only its tokenizer is loaded."""
    num_examples: int = Field(3, ge=0)
    """How many of the first rows to show."""
