"""The log-probabilities and entropies of sampled tokens, for the sequences that read them."""

from typing import Any

from ._tracker import Sequence

# The numbers of so many steps wait on the device at most.
_MOST_STEPS = 256
# vLLM has set no memory aside for these distributions, so only so many exist at a time.
_ROWS_TOGETHER = 32


class LogProbs:
    """They stay on the device until a score needs them, so that no step waits for a download."""

    def __init__(self) -> None:
        # Each of these has its row among this step's logits, and the position that is sampled.
        self.wanted: list[tuple[int, Sequence, int]] = []
        # The step's logits, the wanted rows, and each one's log-sum-exp and entropy.
        self._taken: tuple[Any, Any, Any] | None = None
        self._steps: list[tuple[list[tuple[int, Sequence, int]], Any]] = []

    def take_logits(self, logits: Any) -> None:
        """Takes the model's own logits. vLLM later masks some in place, but never a sampled one."""
        import torch

        def summary(rows: Any) -> Any:
            own = logits[rows].float()
            entropies = torch.special.entr(own.softmax(-1)).sum(-1)
            return torch.stack([own.logsumexp(-1), entropies], 1)

        self._taken = None
        if self.wanted:
            rows = torch.tensor([row for row, _, _ in self.wanted])
            rows = rows.to(logits.device, non_blocking=True)
            self._taken = logits, rows, torch.cat([*map(summary, rows.split(_ROWS_TOGETHER))])

    def take_tokens(self, tokens: Any) -> None:
        wanted, taken = self.wanted, self._taken
        self.wanted, self._taken = [], None
        if taken is None:
            return
        logits, rows, values = taken
        values[:, 0] = logits[rows, tokens[rows, 0].long().clamp(min=0)].float() - values[:, 0]
        self._steps.append((wanted, values))
        if len(self._steps) >= _MOST_STEPS:
            self.download()

    def download(self) -> None:
        import torch

        steps, self._steps = self._steps, []
        values = torch.cat([values for _, values in steps]).tolist() if steps else []
        places = (place for wanted, _ in steps for place in wanted)
        for (_, sequence, position), (log_prob, entropy) in zip(places, values, strict=True):
            sequence.predictions[position] = log_prob, entropy
