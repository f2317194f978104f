"""Examples as tokens, with the places that the loss is on."""

from typing import NamedTuple

IGNORED = -100


class Row(NamedTuple):
    tokens: list[int]
    prompt_length: int
    """Generation starts after this many tokens. All the later ones are trained on."""
    earlier_turns: tuple[range, ...] = ()
    """The places within the prompt that are trained on too: the assistant's earlier turns."""

    @property
    def prompt(self) -> list[int]:
        return self.tokens[: self.prompt_length]

    @property
    def labels(self) -> list[int]:
        """The tokens, with IGNORED wherever there is no loss."""
        labels = [IGNORED] * self.prompt_length + self.tokens[self.prompt_length :]
        for turn in self.earlier_turns:
            labels[turn.start : turn.stop] = self.tokens[turn.start : turn.stop]
        return labels
