"""Language models, written as ordinary `jit` code. `network.py` is the part to copy."""

from lanewise.llm.errors import ContextFullError, ModelError
from lanewise.llm.loading import load
from lanewise.llm.model import LanguageModel, ModelSession, Reply

__all__ = ["ContextFullError", "LanguageModel", "ModelError", "ModelSession", "Reply", "load"]
