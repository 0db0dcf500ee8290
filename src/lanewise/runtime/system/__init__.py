"""What the runtime needs of the operating system."""
