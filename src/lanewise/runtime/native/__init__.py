"""The part of the runtime that is itself generated code: the call entry and the thread pool."""
