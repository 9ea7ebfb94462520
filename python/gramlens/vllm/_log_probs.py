"""The log-probabilities and entropies of sampled tokens, for the sequences that read them."""

from typing import Any

from ._tracker import Sequence

# The numbers of so many steps wait on the device at most.
_MOST_STEPS = 256


class LogProbs:
    """They stay on the device until a score needs them, so that no step waits for a download."""

    def __init__(self) -> None:
        # Each of these has its row among this step's logits, and the position that is sampled.
        self.wanted: list[tuple[int, Sequence, int]] = []
        self._rows: Any = None
        self._distributions: Any = None
        self._steps: list[tuple[list[tuple[int, Sequence, int]], Any]] = []

    def take_logits(self, logits: Any) -> None:
        """Takes the model's own logits, before the sampler changes them."""
        import torch

        if self.wanted:
            rows = torch.tensor([row for row, _, _ in self.wanted])
            self._rows = rows.to(logits.device, non_blocking=True)
            self._distributions = logits[self._rows].log_softmax(-1, dtype=torch.float32)

    def take_tokens(self, tokens: Any) -> None:
        import torch

        wanted, distributions = self.wanted, self._distributions
        self.wanted, self._distributions = [], None
        if distributions is None:
            return
        log_probs = distributions.gather(1, tokens[self._rows, :1].long().clamp(min=0))[:, 0]
        entropies = torch.special.entr(distributions.exp()).sum(-1)
        self._steps.append((wanted, torch.stack([log_probs, entropies], 1)))
        if len(self._steps) >= _MOST_STEPS:
            self.download()

    def download(self) -> None:
        import torch

        steps, self._steps = self._steps, []
        values = torch.cat([values for _, values in steps]).tolist() if steps else []
        places = (place for wanted, _ in steps for place in wanted)
        for (_, sequence, position), (log_prob, entropy) in zip(places, values, strict=True):
            sequence.predictions[position] = log_prob, entropy
