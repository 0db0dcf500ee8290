"""Moving the rows that a mask selects to the front of an array, and back."""
