"""Compiles seeded mutations of valid models under a 4 GB cap, and runs the C of each under the sanitizers."""

import resource
import signal
import sys
import traceback
from collections import Counter

from common import MODELS, argument_parser, case_models

from support.mutations import mutant, originals, try_mutant

MOST_SECONDS = 10


class HangError(BaseException):
    pass


def on_alarm(number: int, frame: object) -> None:
    raise HangError(f"over {MOST_SECONDS} s of processor time")


def main() -> None:
    parser = argument_parser(__doc__, cases="a folder whose edges/*/model.onnx are mutated too")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--no-c", action="store_true", help="only compile, which is when the memory cap holds")
    arguments = parser.parse_args()
    groups, files = originals(), sorted(MODELS.glob("*.onnx"))
    files += case_models(arguments.cases, "edges/*").values()
    files = [path for path in files if "external" not in path.parent.name]
    if arguments.no_c:
        # The address sanitizer cannot start under it.
        resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30, 4 * 2**30))
    signal.signal(signal.SIGPROF, on_alarm)

    outcomes = Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        content = mutant(seed, groups, files)
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        try:
            outcomes["compiled" if try_mutant(content, not arguments.no_c) else "refused"] += 1
        except (Exception, HangError) as error:
            outcomes["failed"] += 1
            print(f"seed {seed}:", *traceback.format_exception(error, limit=-3)[-4:], flush=True)
        signal.setitimer(signal.ITIMER_PROF, 0)
    print(", ".join(f"{outcomes[kind]} {kind}" for kind in ("compiled", "refused", "failed")))
    sys.exit(outcomes["failed"] > 0)


if __name__ == "__main__":
    main()
