"""Runs ONNX's node tests through the compiled C and the Python reference, and counts the verdicts."""

import re
import sys
from collections import Counter, defaultdict
from functools import partial

from common import argument_parser

from support.node_cases import all_cases, is_eligible, judge, run_compiled, run_reference


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the tests whose names match")
    parser.add_argument("--cc", help="the C compiler")
    parser.add_argument("--cflags", help="in place of the address and undefined-behaviour sanitizers")
    parser.add_argument("--reference-only", action="store_true", help="build no C")
    arguments = parser.parse_args()
    flags = {"flags": arguments.cflags.split()} if arguments.cflags else {}
    run = run_reference if arguments.reference_only else partial(run_compiled, compiler=arguments.cc, **flags)

    cases = [case for case in all_cases() if re.search(arguments.pattern, case.name)]
    verdicts, refusals = Counter(), defaultdict(list)
    for case in filter(is_eligible, cases):
        verdict, reason = judge(case, run)
        verdicts[verdict] += 1
        if verdict == "refused":
            refusals[reason[reason.find("(") :].splitlines()[0]].append(case.name)
        elif verdict != "passed":
            print(f"{verdict}: {case.name}: {reason[:600]}", flush=True)
    for reason, names in refusals.items():
        print(f"refused {len(names)}, such as {names[0]}: {reason}")
    passed, eligible = verdicts["passed"], verdicts.total()
    print(", ".join(f"{verdicts[verdict]} {verdict}" for verdict in ("passed", "refused", "disputed", "wrong")))
    print(f"{passed / eligible:.1%} of {eligible} eligible tests pass, {passed / len(cases):.1%} of all {len(cases)}")
    sys.exit(verdicts["wrong"] > 0)


if __name__ == "__main__":
    main()
