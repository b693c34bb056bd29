"""Measures the headline figures in one run, and writes them into the manual.

The times go to docs/figures.json. From that file come the plot docs/figures.svg, and the tables in
README.md and docs/performance.md. Without ZOO and FIELD, it only rewrites those.
"""

import sys
from pathlib import Path

from ..report import benchmark_parser, processor
from . import pages, plot, results, run

ROOT = Path(__file__).parents[3]
TIMES, PLOT = "docs/figures.json", "docs/figures.svg"
PAGES = ("README.md", "docs/performance.md")


def outputs(root: Path) -> dict[Path, str]:
    """What the plot and each page should hold, given the saved times."""
    saved = results.load(root / TIMES)
    texts = {root / page: pages.filled((root / page).read_text("utf-8"), saved) for page in PAGES}
    return texts | {root / PLOT: plot.svg(saved)}


def main() -> int:
    parser = benchmark_parser(__doc__, rounds=3)
    parser.add_argument("zoo", type=Path, nargs="?", help="what apps/zoo/export.py wrote")
    parser.add_argument("field", type=Path, nargs="?", help="what apps.field wrote")
    parser.add_argument("--processor", default=processor(), help="its name (default %(default)s)")
    parser.add_argument("--root", type=Path, default=ROOT, help="the checkout to write to")
    parser.add_argument(
        "--only", nargs="+", metavar="NAME", help="try these models: print, and write nothing"
    )
    args = parser.parse_args()
    if not args.field and (args.zoo or args.only):
        parser.error("measuring needs both ZOO and FIELD")
    if args.field:
        chosen = run.folders(args.zoo, args.field)
        if empty := [key for key, folders in chosen.items() if not folders]:
            parser.error(
                f"no models of {', '.join(empty)} are there; ./dev.sh figures exports them"
            )
        if args.only:
            known = {folder.name for folders in chosen.values() for folder in folders}
            if unknown := set(args.only) - known:
                parser.error(f"unknown model: {', '.join(sorted(unknown))}")
            chosen = {key: [x for x in each if x.name in args.only] for key, each in chosen.items()}
        measured = run.measure_all(chosen, args.processor, args.threads, args.rounds)
        if args.only:
            print(*pages.sections(measured).values(), sep="\n\n")
            return int(bool(measured.failures))
        results.save(measured, args.root / TIMES)
    if not (args.root / TIMES).exists():
        parser.error(f"there is no {args.root / TIMES}, so give ZOO and FIELD")
    for path, text in outputs(args.root).items():
        path.write_text(text, "utf-8")
    saved = results.load(args.root / TIMES)
    print(pages.summary(saved), pages.losses(saved), sep="\n\n")
    return int(bool(saved.failures))


if __name__ == "__main__":
    sys.exit(main())
