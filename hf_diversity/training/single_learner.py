"""One model of any kind: a pretrained one, or any that a stock `Trainer` steps.

Where `backward` is used, a step is cut into as many passes as memory needs. Each adds its part of the gradient into
one flat buffer, which a single call then clips. With packed rows on a GPU, a pass is replayed as a CUDA graph.
"""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor

from hf_diversity.core.seeds import stream_key
from hf_diversity.data import collation
from hf_diversity.data.tokenization import IGNORED, Row
from hf_diversity.kernels.cuda_graphs import Tensors, on_device
from hf_diversity.kernels.packed_attention import can_replay
from hf_diversity.tasks.tokens import Results
from hf_diversity.training.checkpoints import Snapshot
from hf_diversity.training.config import RunConfig
from hf_diversity.training.learner import Learner, States, saver
from hf_diversity.training.optimizer import map_moments, new_optimizers
from hf_diversity.training.predictor import SinglePredictor


class SingleLearner(Learner):
    def __init__(
        self, config: RunConfig, predictor: SinglePredictor, max_tokens: int, untuned: dict[object, Results]
    ) -> None:
        """A pass has at most `max_tokens`. `untuned` keeps the base model's results, for other runs of it."""
        super().__init__([config], [predictor.tokens], predictor.device)
        self.predictor, self.model, self.max_tokens, self.untuned = predictor, predictor.model, max_tokens, untuned
        self.optimizer, self.scheduler = new_optimizers(self.training, self.model, dict(self.model.named_parameters()))
        self.replays = can_replay(self.model)
        self._pass: Callable[[Tensors], Tensor] | None = None

    @property
    def weights(self) -> list[Tensor]:
        """Those that are trained. FSDP puts others in their place."""
        return [weight for group in self.optimizer.param_groups for weight in group["params"]]

    def seed_dropout(self, step: int) -> None:
        torch.manual_seed(stream_key(self.training.seed, "dropout", step, self.predictor.rank))

    def backward(self, batch: collation.Batch, step: int) -> Float[Tensor, " run"]:
        rows = {name: each[0] for name, each in batch.items()}
        self._pass = self._pass or self._prepare()
        for weight, grad in self._grads:  # a Trainer takes them off after each step
            weight.grad = grad
        self.flat.zero_()
        lengths = collation.lengths_of(rows)
        if not self.predictor.is_packed:
            lengths = lengths.max().expand_as(lengths)
            self.seed_dropout(step)
        parts = collation.split_evenly((lengths - 1).tolist(), self.max_tokens)
        passes = [self._inputs({name: each[part] for name, each in rows.items()}) for part in parts]
        share = 1 / sum((inputs["labels"] != IGNORED).sum() for inputs in passes)
        loss = torch.stack([self._pass({**inputs, "share": torch.as_tensor(share)}) for inputs in passes]).sum()
        if self.training.max_grad_norm:
            self.flat.mul_((self.training.max_grad_norm / (self.flat.norm() + 1e-6)).clamp(max=1))
        return loss[None]

    @torch.no_grad()
    def is_finite(self) -> Bool[Tensor, " run"]:
        return _whole(torch.nn.utils.get_total_norm(self.weights)).isfinite().cpu()[None]

    def evaluate(self, step: int) -> list[Results]:
        self._pass = None  # gives back the memory of recorded passes
        if step or (key := self.tokens[0].test_key) is None:
            return [self.predictor.evaluate()]
        if key not in self.untuned:
            self.untuned[key] = self.predictor.evaluate()
        return [self.untuned[key]]

    def snapshots(self, with_states: bool) -> Callable[[int], Snapshot]:
        """Files hold whole tensors, so a run that was begun with FSDP can go on without, and the other way round."""
        is_adapter = hasattr(self.model, "peft_config")
        gathered: dict[int, Tensor] = {}
        tensors = {
            name: gathered.setdefault(id(tensor), _whole(tensor.detach()))  # tied weights stay one tensor
            for name, tensor in self.model.state_dict(keep_vars=True).items()
            if not is_adapter or getattr(tensor, "requires_grad", False)
        }
        settings = {"save_embedding_layers": False} if is_adapter else {}  # or PEFT would ask the Hub
        save = saver(self.model, self.tokens[0].tokenizer, state_dict=tensors, **settings)
        states = (
            (map_moments(_whole, self.optimizer.state_dict()), self.scheduler.state_dict()) if with_states else None
        )
        return lambda _: Snapshot(save, states)

    def load_states(self, states: Sequence[States]) -> None:
        ((optimizer, scheduler),) = states
        self.optimizer.load_state_dict(optimizer)
        self.scheduler.load_state_dict(scheduler)
        for weight, state in self.optimizer.state.items():
            if isinstance(weight, DTensor):
                for name in [name for name in state if name != "step"]:
                    state[name] = distribute_tensor(state[name], weight.device_mesh, weight.placements)

    def _inputs(self, rows: collation.Batch) -> dict[str, Tensor]:
        """The tensors of a pass. Its other arguments are the same every time."""
        inputs = self.predictor.collate(rows)
        self._constants = {name: value for name, value in inputs.items() if not isinstance(value, Tensor)}
        inputs = collation.round_up(inputs, self.training.batch_size) if self.replays else inputs
        return {name: value for name, value in inputs.items() if name not in self._constants}

    def _prepare(self) -> Callable[[Tensors], Tensor]:
        if not hasattr(self, "flat"):
            sizes = [weight.numel() for weight in self.weights]
            self.flat = torch.zeros(sum(sizes), device=self.device)
            parts = zip(self.weights, self.flat.split(sizes), strict=True)
            self._grads = [(weight, part.view_as(weight)) for weight, part in parts]
        for weight, grad in self._grads:
            weight.grad = grad
        self.model.train(not self.predictor.is_packed)

        def run(tensors: Tensors) -> Tensor:
            inputs = {**tensors, **self._constants}
            loss = inputs.pop("share") * self.predictor.summed_loss(inputs)
            loss.backward()
            return loss.detach()

        run_pass = on_device(run, self.model, self.replays)
        if self.replays:  # the largest pass is recorded first, so that the others fit in its memory
            longest = self.tokens[0].longest_trained
            count = min(self.training.batch_size, -(-self.max_tokens // longest))
            rows = collation.pad([Row([0] * min(longest, self.max_tokens // count + 2), 1)] * count)
            run_pass({**self._inputs(collation.as_tensors(rows)), "share": torch.tensor(0.0)})
        return run_pass


def _whole(tensor: Tensor) -> Tensor:
    """Every process must call this."""
    return tensor.full_tensor().cpu() if isinstance(tensor, DTensor) else tensor
