"""The grammar: what a line expands to, and what a wrong one is told."""

import csv
import json
import random
import shlex

import pytest

from lanewise.cli.bench.implementations import library_options
from lanewise.cli.bench.syntax.descriptors import SpatialEntry, parse_conv_problem
from lanewise.cli.bench.syntax.pattern import compile_basic
from lanewise.cli.bench.syntax.script import read_script
from lanewise.cli.bench.syntax.settings import ImplFilter
from lanewise.cli.bench.syntax.tags import parse_tag
from support.command import bench, benchdnn_file, command

RICH_LINES = [
    "--matmul --dt=u8:s8:f32,bf16 --stag=ba --strides=,:9x1: --runtime_dims_masks=1:0 "
    "--attr-scales=src:common:0.25+wei:per_ocic:f16:2x1 --attr-zero-points=,wei:2:s8 "
    "--bia-dt=f32 --bia_mask=1,3 --skip-impl=ref 3x4:4x5_n'\"fc:1*12\"'",
    "--conv --dir=BWD_D,FWD_I --wtag=hwio --alg=wino --attr-fpmath=bf16:true --mb=3 "
    "--attr-post-ops=,sum:0.5:2:u8+add:s8:per_oc:axb+elu:1+prelu:2+select:f32.2+dw:k3s1p1 "
    "g2ic4oc6_ih9kh3sh2dh1ph2_iw7kw2nstem ic1oc1ih10oh5kh3 ic2oc2id5kd3",
    "--mode=P --fix-times-per-prb=3 --eltwise --alg=ELTWISE_clip,pow --alpha=-1e-3 --beta=1e20 "
    "--inplace=true --tag=aBx16b --attr-dropout=0.5:1 --global-impl=map --target=avx2 2x3x4",
    "--softmax --sdt=s8 --ddt=bf16 --alg=logsoftmax --axis=2 --mb=0,7 --engine=gpu 2x3x4",
    "--mode=R --lnorm --dt=f32:s8 --tag=ba:ab --flags=,HC,GM --threads=2 8x16",
    "--pool --alg=max,avg_np --tag=nhwc --match=ic mb1ic8_ih14oh8kh3sh2ph1",
    "--binary --sdt=s8:u8 --stag=aBx8b:aby --alg=binary_ge,SELECT --strides=::9x1 8x3:8",
    "--concat --stag=ab:ba:ab --attr-scales=msrc0:common:2+msrc10:common:3 2x3:2x1:2x4",
    "--reorder --dtag=OIhw4i16o4i --oflag=,s8s8_comp:1+zp_comp:1 --runtime-dim-mask=3 4x4x3x3",
    "--sum --sdt=f32:s8:u8 --scales=0.5:-1:2e3,1 --dtag=undef 3x4",
]


def reproducers(line):
    script = read_script(shlex.split(line))
    assert script.error is None
    return [case.reproducer for case in script.cases()]


def rows_of(name):
    with benchdnn_file(name).open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def test_descriptors_give_the_sizes_that_benchdnn_deduces():
    rows = rows_of("conv_descriptors.tsv")
    assert len(rows) == 3000
    for row in rows:
        text = row.pop("descriptor")
        problem = parse_conv_problem(text)
        sizes = {"spatial_dims": len(problem.axes), "g": problem.groups, "mb": problem.batch}
        sizes |= {"ic": problem.in_channels, "oc": problem.out_channels}
        absent = (SpatialEntry(1, 1, 1, 1, 0, 0),) * (3 - len(problem.axes))
        for name, axis in zip("dhw", absent + problem.axes, strict=True):
            sizes |= {field + name: size for field, size in zip("iokspd", axis, strict=True)}
        assert sizes == {key: int(value) for key, value in row.items()}, text
        assert parse_conv_problem(problem.show()) == problem
        assert parse_conv_problem(problem.show(canonical=True)) == problem


def test_batch_files_expand_to_as_many_cases_as_in_benchdnn():
    rows = rows_of("problem_counts.tsv")
    assert len(rows) == 8
    for row in rows:
        path = benchdnn_file(f"inputs/{row['driver']}/{row['batch_file']}")
        listed = command("bench", "--mode=L", f"--{row['driver']}", f"--batch={path}").reproducers
        assert len(listed) == int(row["problems"])
        assert len(set(listed)) == int(row["distinct_problems"])


@pytest.mark.core
@pytest.mark.parametrize(
    ("text", "axes"),
    [
        ("ic1oc1ih2kh3sh2", [(2, 1, 3, 2, 0, 0)] * 2),
        ("ic1oc1iw10ow7kw3", [(10, 7, 3, 1, 0, 0)]),
        ("ic1oc1iw10ow5kw3", [(10, 5, 3, 1, -1, 0)]),
        ("ic1oc1_ih8kh3sh2_iw8kw3", [(8, 3, 3, 2, 0, 0), (8, 6, 3, 1, 0, 0)]),
        ("ic1oc1id9id7kd2dd2pd1", [(7, 6, 2, 1, 1, 2)] * 3),
    ],
)
def test_descriptor_axes(text, axes):
    assert list(parse_conv_problem(text).axes) == axes


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "--matmul --attr-post-ops=,relu --dt=f32,f16 1x2:2x3",
            [
                "",
                "--attr-post-ops=relu",
                "--dt=f16:f16:f16",
                "--dt=f16:f16:f16 --attr-post-ops=relu",
            ],
        ),
        ("--matmul --stag=ba,ba 1x2:2x3 --stag= 1x2:2x3", ["--stag=ba", "--stag=ba", ""]),
        ("--matmul --stag=ba --impl=dot --match=nothing --reset 1x2:2x3", [""]),
        ("--matmul --impl=a --skip-impl='\"b\"',c 1x2:2x3", ["--skip-impl=b,c"]),
        (
            "--matmul --bia-dt=undef,f32 --bia_mask=1,2 1x2:2x3",
            ["", "--bia-dt=f32 --bia_mask=1", "--bia-dt=f32"],
        ),
        ("--matmul --dt=f32,bf16 --match=bf16 1x2:2x3", []),
        ("--matmul --dt=f16,bf16,f16 --match==f16 1x2:2x3", ["--dt=f16:f16:f16"]),
        ("--matmul --repeats-per-prb=2 --reset 1x2:2x3", ["", ""]),
    ],
)
def test_expansion(line, expected):
    assert reproducers(line) == [" ".join(f"--matmul {e} 1x2:2x3".split()) for e in expected]


def test_weights_of_lower_rank_get_ones_on_the_right():
    assert reproducers("--matmul 5x1x2:5x2") == ["--matmul 5x1x2:5x2x1"]


@pytest.mark.parametrize("line", RICH_LINES)
@pytest.mark.parametrize("prefix", ["", "--canonical=true "])
def test_a_reproducer_gives_its_own_case_again(line, prefix):
    cases = list(read_script(shlex.split(prefix + line)).cases())
    assert cases
    for case in cases:
        (again,) = read_script(case.reproducer.split()).cases()
        assert (again.reproducer, again.problem) == (case.reproducer, case.problem)
        assert again.impl_filter == case.impl_filter
        for choice in case.choices:
            assert choice.name == "mb" or again.option(choice.name) == choice.value


def test_canonical_lines_spell_out_defaults_and_axes():
    (line,) = reproducers("--conv --canonical=true ic3oc4ih8kh3")
    assert line.startswith("--mode=C ") and " --dir=FWD_B --dt=f32:f32:f32 " in line
    assert line.endswith(" mb2ic3ih8iw8oc4oh6ow6kh3kw3sh1sw1ph0pw0dh0dw0")


@pytest.mark.parametrize(
    ("tag", "rank", "order"),
    [
        ("axb", 4, (0, 2, 3, 1)),
        ("axb", 1, (0,)),
        ("bax", 3, (1, 0, 2)),
        ("nhwc", 4, (0, 2, 3, 1)),
        ("hwigo", 5, (3, 4, 2, 0, 1)),
        ("ba", 3, None),
        ("aby", 4, (0, 1, 3, 2)),
    ],
)
def test_tags(tag, rank, order):
    assert parse_tag(tag).order(rank) == order


@pytest.mark.parametrize(
    ("pattern", "text", "found"),
    [
        ("a+b", "aab", False),
        ("sum+relu", "sum+relu", True),
        (r"\(ic\|oc\)[[:digit:]]\{2\}", "oc16", True),
        ("(a|b)", "a", False),
        ("*12", "fc*12", True),
        ("^--conv.*3$", "--conv kh3", True),
        ("[]x]", "]", True),
    ],
)
def test_match_takes_basic_regular_expressions(pattern, text, found):
    assert bool(compile_basic(pattern).search(text)) == found


@pytest.mark.parametrize(
    ("driver", "names", "skips", "options"),
    [
        ("conv", ("brgconv:avx2",), False, [{"impl": ("direct",), "target": "avx2"}]),
        ("conv", ("brgconv_1x1:avx512_core",), False, [{"impl": ("brgemm",), "target": "avx512"}]),
        ("conv", ("wino", "brdgmm_dw"), False, [{"impl": ("winograd", "depthwise")}]),
        ("matmul", ("brg_matmul", "ref"), True, [{"skip_impl": ("brgemm", ":generic")}]),
        ("eltwise", ("jit:sse41",), False, [{"impl": ("",), "target": "sse41"}]),
    ],
)
def test_onednn_names_of_implementations(driver, names, skips, options):
    assert library_options(driver, ImplFilter(names, skips)) == options


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("--mode=L", 1, "no driver is given"),
        ("--zeropad 2x2", 1, "lacks this driver"),
        ("--matmull", 1, "no driver"),
        ("--matmul --conv", 1, "one driver"),
        ("2x2 --eltwise", 1, "a driver must come first"),
        ("--matmul --stagg=ab", 2, "did you mean --stag?"),
        ("--matmul --dir=FWD_D", 2, "no such option"),
        ("--matmul --dt f32", 2, "needs a value"),
        ("--matmul --stag=abz", 2, "'abz' is no tag"),
        ("--matmul --stag=aB", 2, "'aB' is no tag"),
        ("--reorder --stag=aB0b", 2, "'aB0b' is no tag"),
        ("--reorder --oflag=s8_comp:1", 1, "expected s8s8_comp:MASK"),
        ("--prelu 2x3", 1, "SRC:WEI"),
        ("--matmul --dt=f32:f32", 1, "SRC:WEI:DST"),
        ("--matmul --dt=float", 1, "'float'; expected one of f64"),
        ("--matmul 2x3", 1, "MxK"),
        ("--matmul 2x-3:3x4", 1, "is -3"),
        ("--matmul --attr-scales=src:common:2*", 1, "'2*'; expected a number"),
        ("--matmul --attr-post-ops=gelu_tan", 1, "did you mean gelu_tanh?"),
        ("--matmul --attr-post-ops=add", 1, "add:DT"),
        ("--matmul --match='a\\('", 1, "no basic regular expression"),
        ("--matmul --perf-template=%speed%", 1, "'speed' is no field"),
        ("--matmul --batch=no_such_file", 1, "no batch file 'no_such_file'"),
        ("--conv ic3ih8kh3", 1, "oc is missing"),
        ("--conv ic3oc3ih8kh3ph-1", 1, "ph is -1"),
        ("--conv ic3oc3ih2kh5", 1, "oh comes to -2"),
        ("--conv ic3oc3id4kd1iw4kw1", 1, "axes are d and w"),
        ("--pool ic3oc3ih8kh3", 1, "'oc' is no key"),
    ],
)
def test_wrong_input_gets_its_cause_and_exit_code(line, code, cause):
    run = bench(line)
    assert (run.code, run.out) == (code, "")
    assert cause in run.err


def test_an_error_stops_the_run_where_it_occurs():
    run = bench("--mode=L --eltwise 1x2 3y4 5x6")
    assert (run.code, run.statuses) == (1, ["LISTED"])
    assert "tests:" not in run.out
    assert "argument 4: '3y4'" in run.err


def test_summary_and_start():
    run = bench("--mode=L --start=1 --eltwise 1 2 3")
    assert run.out.startswith(
        "0:SKIPPED (Skip-start option hit) (0 ms) __REPRO: --mode=L --eltwise"
    )
    summary = "tests:3 passed:0 skipped:1 mistrusted:0 unimplemented:0 invalid_arguments:0 failed:0"
    assert f"\n{summary} listed:2\ntotal: " in run.out


def test_json_lines():
    first, last = map(json.loads, bench("--mode=L --eltwise 2x3_nlayer --json").out.splitlines())
    assert (first["status"], first["name"], last["summary"]["listed"]) == ("LISTED", "layer", 1)


def test_help_lists_a_drivers_options():
    assert "--runtime_dims_masks=0:0" in bench("--matmul --help").out


def test_no_mangled_line_gives_a_traceback():
    generator = random.Random(6)
    pieces = [*"0123456789xn_:,+-=.\\\"'%[](){}*# \0é٣\udc80", "", "9" * 5000, "inf", "nan", "--"]
    refused = 0
    for _ in range(3000):
        words = shlex.split(generator.choice(RICH_LINES))
        for _ in range(generator.randint(1, 3)):
            index = generator.randrange(len(words))
            word, start = words[index], generator.randint(0, len(words[index]))
            end = start + generator.choice([0, 0, 1, 2, 10])
            words[index] = word[:start] + generator.choice(pieces) + word[end:]
        if generator.random() < 0.2:
            option = generator.choice(["--match=", "--batch=", "--perf-template=", "-v"])
            words.insert(1, option + "".join(generator.choices(pieces, k=4)))
        script = read_script(words)
        if script.error:
            refused += 1
            assert str(script.error)
        for case in list(script.cases())[:2]:
            assert read_script(case.reproducer.split()).error is None, words
    assert 1500 < refused < 3000
