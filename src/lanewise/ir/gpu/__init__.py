"""What a GPU adds to the IR, and an interpreter for whole work-groups."""
