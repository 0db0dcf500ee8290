"""All of the onnx package's node tests for our operators."""

import re
from pathlib import Path

import onnx

import lanewise as lw
from support.onnx_cases import LISTED, cases_of, run_case

PAGE = (Path(__file__).parents[2] / "docs" / "onnx-operators.md").read_text(encoding="utf-8")
# What each row of the manual's table leaves out, in its order.
LEFT_OUT = ["float8", "int4|int2|float4", "string|sequences", "random", "ONNX Runtime"]


def test_all_pass_or_are_left_out_as_the_manual_counts():
    """One test, so that with several workers each case still runs only once."""
    reasons, failures = [], []
    for case in (case for operator in LISTED for case in cases_of(operator)):
        try:
            reasons.append(run_case(case))
        except (AssertionError, lw.Error) as error:
            failures.append(f"{case.name}: {error}")
    assert not failures, "\n".join(failures)

    section = PAGE.partition("### Node tests")[2].partition("\n#")[0]
    version, *counts = re.search(
        r"onnx (\d+\.\d+) has ([\d,]+) node tests for these (\d+) operators, and ([\d,]+) pass",
        section,
    ).groups()
    total, operators, passing = (int(count.replace(",", "")) for count in counts)
    assert operators == len(LISTED)
    if not onnx.__version__.startswith(f"{version}."):  # which has other cases
        assert reasons.count(None) / len(reasons) > 0.95 * passing / total
        return
    assert (len(reasons), reasons.count(None)) == (total, passing)
    left_out = [sum(bool(re.search(row, why or "")) for why in reasons) for row in LEFT_OUT]
    assert left_out == [int(count) for count in re.findall(r"^\| (\d+) \|", section, re.MULTILINE)]


def test_each_operator_has_node_tests():
    """Or, where the onnx package has none, a test of ours."""
    ours = "".join(path.read_text("utf-8") for path in Path(__file__).parent.glob("test_*.py"))
    lacking = [operator for operator in LISTED if not cases_of(operator)]
    assert [name for name in lacking if not re.search(rf'[ "]{name}[(<"]', ours)] == []


def test_the_manual_lists_exactly_the_operators():
    table = PAGE.partition("## Operators")[2].partition("\n#")[0]
    cells = [line.split("|")[2] for line in table.splitlines() if line.startswith("|")][2:]
    assert sorted(re.findall(r"\w+", " ".join(cells))) == LISTED
