"""Amounts of memory, as the commands print them."""


def show_bytes(count: int) -> str:
    if count >= 1 << 70:
        return f"over 2^{count.bit_length() - 1} bytes"
    power = max(count.bit_length() - 1, 0) // 10
    return f"{count / 1024**power:.1f} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB')[power]}"
