"""Compares the C, the reference and onnxruntime on seeded random graphs."""

import sys
import traceback

from common import argument_parser

from support.random_graphs import check_seed


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--targets", nargs="+", default=["portable", "cortex-m4"], help="each graph takes one of them")
    arguments = parser.parse_args()
    failures = 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        try:
            check_seed(seed, arguments.targets)
        except Exception as error:
            failures += 1
            print(f"seed {seed}:", *traceback.format_exception(error, limit=-4), flush=True)
    print(f"{arguments.count - failures} of {arguments.count} graphs agree")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
