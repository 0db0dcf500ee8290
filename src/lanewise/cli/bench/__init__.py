"""`lanewise bench`: checks and times problems written in the syntax of benchdnn."""
