"""Operations, their implementations, and the plans that these make."""
