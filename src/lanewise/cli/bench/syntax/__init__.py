"""From the words of a command line and its batch files to cases. Nothing here computes."""
