"""From a user's call to native code: tracing, the cache of compiled calls, and their guards."""
