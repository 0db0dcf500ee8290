"""Batch files as people save them, and those that must be refused."""

import pytest

from support.command import bench

CLEAN = """\
# Größen des Modèls
--reset --dt=f32,bf16   # a comment
--attr-post-ops=, \\
    relu+\\
    tanh
4x8:8x2_n"fc#1"
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def listing(name):
    return bench(f"--mode=L --matmul --batch={name}")


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(" ", "\t").rstrip().encode(),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}").encode("cp1252"),
        CLEAN.replace("des", "des\x85 9x9:9x9").encode(),
        CLEAN.encode("utf-16"),
        "# one\n".encode("utf-8-sig") + CLEAN.encode("utf-8-sig"),
    ],
    ids=["clean", "windows", "mac", "tabs", "cp1252", "next-line", "utf-16", "joined"],
)
def test_untidy_files_read_as_clean_ones(tmp_path, data):
    (tmp_path / "shapes").write_bytes(data)
    assert listing("shapes").reproducers == [
        f'--mode=L --matmul {dt}{post}4x8:8x2_n"fc#1"'
        for dt in ("", "--dt=bf16:bf16:bf16 ")
        for post in ("", "--attr-post-ops=relu+tanh ")
    ]


def test_settings_flow_in_and_out_and_neighbours_are_found(tmp_path):
    (tmp_path / "suite").mkdir()
    (tmp_path / "suite/outer").write_text("--stag=ba --batch=inner 2x2:2x2 --batch=inner")
    (tmp_path / "suite/inner").write_text("1x1:1x1 --wtag=ba")
    assert [
        line.removeprefix("--mode=L --matmul ") for line in listing("suite/outer").reproducers
    ] == [
        "--stag=ba 1x1:1x1",
        "--stag=ba --wtag=ba 2x2:2x2",
        "--stag=ba --wtag=ba 1x1:1x1",
    ]


def test_a_malformed_token_gets_its_file_line_and_cause(tmp_path):
    (tmp_path / "outer").write_text("--batch=inner")
    (tmp_path / "inner").write_bytes(b"# shapes\r\n\r\n1x1:1x1 2x2:2xQ\r\n")
    run = listing("outer")
    assert run.code == 1
    assert "inner:3: '2x2:2xQ': a dimension is 'Q'; expected an integer" in run.err


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a": "1x1:1x1 --batch=b", "b": "--batch=./a"}, "includes itself: a -> b -> a"),
        (
            {"a" * n: f"--batch={'a' * (n + 1)} " * 2 * (n < 40) for n in range(1, 41)},
            "more than 10,000 times",
        ),
        ({"a": "--batch=b " * 9000, "b": "--reset " * 5000}, "more than 250,000 tokens"),
        (
            {"a": "1x1:1x1 " + " ".join(f"--{t}tag={',' * 999}" for t in "swd") + " 1x1:1x1"},
            "1,000,000,001 cases; the limit for one run is 2,000,000",
        ),
        ({"a": "\0\1\2"}, "NUL bytes"),
    ],
    ids=["cycle", "doubling", "tokens", "product", "binary"],
)
def test_refusals_come_before_any_case(tmp_path, files, cause):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    run = listing("a")
    assert (run.code, run.out) == (1, "")
    assert cause in run.err
