"""Ways into a transformers model. Each is a context that puts back what it has found."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

# Gets an attention call's queries, its keys and its keyword arguments.
Watcher = Callable[[Any, Any, dict[str, Any]], None]


@contextmanager
def method_wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """`wrapper` gets the method before its arguments. Unlike a hook, it sees every way out."""
    own, method = vars(owner).get(name), getattr(owner, name)
    setattr(owner, name, functools.update_wrapper(functools.partial(wrapper, method), method))
    try:
        yield
    finally:
        if own is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own)


@dataclass
class _Tap:
    """Stands in for an attention function, which all models share."""

    function: Callable[..., Any]
    # By the identity of the attention module.
    watchers: dict[int, Watcher]

    def __call__(self, module: Any, query: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
        if watcher := self.watchers.get(id(module)):
            watcher(query, key, kwargs)
        return self.function(module, query, key, *args, **kwargs)


_TAPS_LOCK = threading.Lock()


@contextmanager
def attention_watched(module: Any, watcher: Watcher) -> Iterator[None]:
    """Hooks never see the rotated queries and keys, so this wraps the attention function. It keeps
    its name, by which transformers also chooses the mask."""
    table, name = ALL_ATTENTION_FUNCTIONS, module.config._attn_implementation
    if name == "eager":
        # That is no entry, but a function in the model's own file.
        table, name = vars(sys.modules[type(module).forward.__module__]), "eager_attention_forward"
    with _TAPS_LOCK:
        tap = table[name] if isinstance(table[name], _Tap) else _Tap(table[name], {})
        table[name], tap.watchers[id(module)] = tap, watcher
    try:
        yield
    finally:
        with _TAPS_LOCK:
            del tap.watchers[id(module)]
            if not tap.watchers and table[name] is tap:
                table[name] = tap.function
                if getattr(table, "_global_mapping", {}).get(name) is tap.function:
                    del table[name]
