"""Structures as arrays, so that rows of different shapes are computed together.

A circuit of depth D gets 2^D columns, as if its tree were complete. Each subtree starts at the first column of its
span, and each operator owns the column where its right operand starts. For `4*(5*2+5)`:

    column     0  1  2  3  4  5  6  7
    operator   .  .  .  .  *  *  +  .
    its depth  0  0  0  0  3  1  2  0
    operands   4  .  .  .  5  2  5  .
    step 1     4  .  .  . 10  .  5  .
    step 2     4  .  .  . 15  .  .  .
    step 3    60  .  .  .  .  .  .  .

The left operand of the operator in column c starts at c without its lowest set bit. Step s applies every operator of
depth s and leaves the result there. What remains to be written is column 0 and the columns of deeper operators.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Int, Shaped

from hf_diversity.circuits.expression import BLANK, OPERATIONS, Expression
from hf_diversity.circuits.options import OPERATORS


class Layout:
    """Each distinct subtree of `structures` is a node, and node 0 is the blank. `columns` holds nodes."""

    def __init__(self, structures: Sequence[Expression]) -> None:
        self.depth = structures[0].depth
        numbers = {BLANK.text: 0}
        nodes: list[tuple[int, ...]] = [(0, 0, 0, 0)]  # depth, operator, left node, right node

        def register(tree: Expression) -> int:
            if tree.text not in numbers:
                nodes.append((tree.depth, OPERATORS.index(tree.operator), *map(register, tree.operands)))
                numbers[tree.text] = len(nodes) - 1
            return numbers[tree.text]

        self.roots = np.array([register(structure) for structure in structures])
        self.node_depth, self.node_operator, self.left, self.right = np.array(nodes, np.int32).T.copy()
        self.columns = np.zeros((len(structures), 2**self.depth), np.int32)
        level = self.roots[:, None]
        for height in reversed(range(self.depth)):
            self.columns[:, 2**height :: 2 ** (height + 1)] = level
            level = np.stack([self.left[level], self.right[level]], axis=-1).reshape(len(structures), -1)

    def operations(self, structures: Int[np.ndarray, " row"], step: int) -> tuple[np.ndarray, ...]:
        """Every operation of one step: its node, its row, and the columns of its left and right operands."""
        nodes = self.columns[structures]
        rows, right = np.nonzero(self.node_depth[nodes] == step)
        return nodes[rows, right], rows, right & (right - 1), right

    def written(self, structures: Int[np.ndarray, " row"], step: int) -> Bool[np.ndarray, "row column"]:
        """The columns that hold a number after `step` steps."""
        mask = self.node_depth[self.columns[structures]] > step
        mask[:, 0] = True
        return mask

    def reduce(
        self, structures: Int[np.ndarray, " row"], numbers: Shaped[np.ndarray, "row column"]
    ) -> Iterator[Shaped[np.ndarray, "row column"]]:
        """The exact numbers after each step."""
        for step in range(1, self.depth + 1):
            nodes, rows, left, right = self.operations(structures, step)
            numbers = numbers.copy()
            for code, operator in enumerate(OPERATORS):
                chosen = self.node_operator[nodes] == code
                result = rows[chosen], left[chosen]
                numbers[result] = OPERATIONS[operator](numbers[result], numbers[rows[chosen], right[chosen]])
            yield numbers
