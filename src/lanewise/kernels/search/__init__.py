"""Finding the places of values in a sorted vector."""
