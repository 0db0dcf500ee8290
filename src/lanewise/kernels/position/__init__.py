"""Where the greatest or the least integer of a row lies."""
