"""From a call to its compiled form."""
