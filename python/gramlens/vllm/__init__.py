"""Risks for vLLM's answers, from the states that its own model computes. See docs/vllm.md."""

from ._offline import chat
from ._settings import options
from ._worker import Worker

__all__ = ["Worker", "chat", "options"]
