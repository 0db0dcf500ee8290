"""`lanewise cache`: shows or clears the kernel cache on disk."""

import argparse

from lanewise.runtime.cache import disk_cache


def add_command(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        choices=("show", "clear"),
        default="show",
        help="show the cache's folder and size (the default), or remove its entries",
    )


def run_command(arguments: argparse.Namespace) -> int:
    folder = disk_cache.directory()
    if folder is None:
        print("The disk cache is off. Set LANEWISE_CACHE_DIR to a folder to switch it on.")
    elif arguments.action == "clear":
        print(f"Removed {disk_cache.clear()} entries from {folder}")
    else:
        entries = disk_cache.entries()
        used = sum(entry.size for entry in entries)
        print(f"folder   {folder}")
        print(f"entries  {len(entries)}")
        print(f"size     {used / 2**20:.1f} MiB of at most {disk_cache.size_limit() >> 20} MiB")
    return 0
