"""From what a driver declares to calls of the library, and to what they should give."""
