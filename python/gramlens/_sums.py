"""The log-sum-exp that PyTorch's attention on the CPU computes anyway, and then drops."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_ATTENTION = torch.ops.aten.scaled_dot_product_attention.default
_KERNEL = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
# For fewer queries, computing the sums again is quicker than sending each operation through Python.
_LEAST_QUERIES = 16


def attend_with_sums(attend: Callable[[], Any], queries: Any) -> tuple[Any, Any | None]:
    """Calls `attend`. Gives its result and, if they can be had, the sums of these queries as
    [batch, head, token]."""
    if not queries.is_cpu or queries.shape[2] < _LEAST_QUERIES:
        return attend(), None
    with _Catcher(queries) as catcher:
        return attend(), catcher.sums


class _Catcher(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, queries: Any) -> None:
        super().__init__()
        self._queries = queries
        self.sums: Any | None = None

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is _ATTENTION:
            # In inference mode it arrives whole. This lets it choose its kernel where we see that.
            with self:
                composite = torch._C.DispatchKey.CompositeImplicitAutograd
                return op._op_dk(composite, *args, **kwargs or {})
        result = op(*args, **kwargs or {})
        # Under autocast the kernel gets a rounded copy, whose sums do not fit these queries.
        if op is _KERNEL and args[0].is_set_to(self._queries):
            self.sums = result[1]
        return result
