"""The text of `lanewise bench --help`."""

from lanewise.cli.bench.syntax.options import DRIVER_NAMES, Driver, driver_named

_USAGE = """\
usage: lanewise bench [global options] --DRIVER [option | problem | --batch=FILE]...

Checks and times problems written in the syntax of oneDNN's benchdnn. An option holds until it is
changed or --reset; a problem runs once for each combination of the comma lists in force.

drivers, each with an example (--DRIVER --help lists its options):
{examples}

global options:
  --mode=M               C check (default), L list, I create only, R run unchecked,
                         B run twice and compare bits, P time, F time for 10 ms, S time one run
  --engine=cpu|gpu       gpu is the target cuda if it is usable, and else opencl
  --target=NAME          such as avx2 or generic; mode I takes any target on any host
  --threads=N
  --max-ms-per-prb=MS    how long mode P times a case (3000)
  --fix-times-per-prb=N  time this many runs instead
  --perf-template=TEXT   the line of the timing modes: def, csv, or fields such as %-time%
  --repeats-per-prb=N, --start=N, --canonical=true, --global-impl=, --global-skip-impl=
  --json                 print JSON Lines
  -vN                    1 names a case before it runs, 5 its implementation, 6 explains it

options of every driver:
  --batch=FILE, --reset, --match=REGEX, --impl=NAME,..., --skip-impl=NAME,...

exit code: 0 if no case failed, 1 if one did or the input is malformed, 2 for an unknown option
or tag."""


def usage(driver: Driver | None) -> str:
    examples = (f"  --{name:<10} {driver_named(name).example}" for name in DRIVER_NAMES)
    text = _USAGE.format(examples="\n".join(examples))
    if driver is None:
        return text
    options = "\n".join(f"  --{option.name}={option.default}" for option in driver.options)
    return f"{text}\n\noptions of --{driver.name}, outermost list first, with defaults:\n{options}"
