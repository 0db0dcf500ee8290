"""The verbose log. It is imported only if the log is on."""
