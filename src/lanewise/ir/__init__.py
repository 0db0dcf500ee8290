"""The typed vector IR in which every kernel is written."""
