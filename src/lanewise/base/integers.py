"""Integer division that rounds up, and counts in words."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def counted(count: object, noun: str) -> str:
    """Such as "1 task" or "2 tasks"."""
    text = str(count)  # comparing a run-time size itself would become a condition of the plan
    return f"{text} {noun}{'' if text == '1' else 's'}"
