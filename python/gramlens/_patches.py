"""Ways into a transformers model. Each is a context that puts back what it has found."""

import functools
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

# Makes an attention call and returns its result. It gets the call, its queries, its keys, and its
# keyword arguments with the mask among them.
Watcher = Callable[[Callable[[], Any], Any, Any, dict[str, Any]], Any]


@contextmanager
def method_wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Wraps a method of `owner`. `wrapper` gets the method before its arguments. Unlike a hook, it
    sees every way out."""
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
    # Each attention module's watcher, by the module's `id`.
    watchers: dict[int, Watcher]

    def __call__(self, module: Any, query: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
        attend = functools.partial(self.function, module, query, key, *args, **kwargs)
        if not (watcher := self.watchers.get(id(module))):
            return attend()
        named = dict(zip(("value", "attention_mask"), args, strict=False))
        return watcher(attend, query, key, named | kwargs)


_TAPS_LOCK = threading.Lock()


def _place_of(module: Any) -> tuple[Any, str]:
    """Where an attention module looks its function up."""
    if (name := module.config._attn_implementation) != "eager":
        return ALL_ATTENTION_FUNCTIONS, name
    # That is no entry, but a function in the model's own file.
    return vars(sys.modules[type(module).forward.__module__]), "eager_attention_forward"


def can_be_watched(module: Any) -> bool:
    return hasattr(module, "config") and operator.contains(*_place_of(module))


@contextmanager
def attention_watched(module: Any, watcher: Watcher) -> Iterator[None]:
    """Hooks never see the rotated queries and keys, so this wraps the attention function. It keeps
    its name, by which transformers also chooses the mask."""
    table, name = _place_of(module)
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
