"""The command line: its arguments, and how it reports trouble."""

import argparse
import atexit
import contextlib
import functools
import gc
import io
import math
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .. import __version__

TEXT_C = 10.0
FORMATS = ("fasttext", "libsvm", "csv", "tsv", "jsonl", "parquet")
_CONTROL = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(characters: re.Pattern[str], text: str) -> str:
    """Write each of the `characters` as Python would in a string, such as `\\x1b`."""
    return characters.sub(lambda match: ascii(match[0])[1:-1], text)


def printable(text: str) -> str:
    """Escape the characters that would end a line, or that a terminal would obey, and halves of characters.

    Predicted labels are data for other programs, so no-break spaces, joiners and the like must leave as they came.
    That is why this escapes less than `inference.tables.printable`.
    """
    return escaped(_CONTROL, text)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastlogit: error: {printable(message)} (see {self.prog} --help)\n")


def _number(kind: type, low: float, high: float, wording: str) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        with contextlib.suppress(ValueError):
            if low <= kind(text) <= high:
                return kind(text)
        raise argparse.ArgumentTypeError(f"expected {wording}, got {text!r}")

    return convert


def _lengths(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"([0-9]{1,2})(?:-([0-9]{1,2}))?", text):
        return int(match[1]), int(match[2] or match[1])
    raise argparse.ArgumentTypeError(f"expected a length or a range of lengths, such as 3-5, got {text!r}")


def _add_file_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("reading DATA").add_argument
    add("--format", choices=FORMATS, help="default: from the file's name and first line")
    add("--text-column", metavar="NAME", help="a table's column of text (default: as in training, or text)")
    add("--label-column", metavar="NAME", help="a table's column of labels (default: as in training, or label)")
    add("--label-separator", metavar="S", help="what is between a cell's labels (default: a comma with --multilabel)")
    add("--no-header", action="store_true", help="a CSV or TSV file has no header; its columns are named 1, 2, ...")
    add("--weighted", action="store_true", help="LIBSVM lines start with XGBoost's label:weight")


def _parser() -> argparse.ArgumentParser:
    count = _number(int, 1, 2**31 - 1, "a whole number from 1")
    positive = _number(float, math.ulp(0), math.inf, "a number above 0")
    share = _number(float, 0, 1, "a number from 0 to 1")
    parser = _Parser(
        prog="fastlogit", description="Logistic regression on fastText, LIBSVM, CSV, TSV, JSON Lines and Parquet files."
    )
    parser.add_argument("--version", action="version", version=f"fastlogit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    train = commands.add_parser("train", help="fit a model and save it")
    predict = commands.add_parser("predict", help="print a line of labels for each line or row")
    evaluate = commands.add_parser("evaluate", help="print accuracy, log-loss, precision, recall and F1")
    inspect = commands.add_parser("inspect", help="print each class's strongest terms")

    for command in (train, predict, evaluate):
        if command is not train:
            command.add_argument("model", metavar="MODEL")
            command.add_argument(
                "--first-index",
                type=int,
                choices=(0, 1),
                help="whether this LIBSVM file counts from 0 or from 1 (default: as in training)",
            )
        command.add_argument("data", metavar="DATA", help="a file, perhaps .gz, .bz2 or .xz; - is standard input")
        command.add_argument("--threads", type=count, metavar="N", help="default: all that are available")
        _add_file_options(command)

    add = train.add_argument
    add("-o", "--output", required=True, metavar="MODEL", help="the model file to write")
    add("-C", type=positive, help=f"inverse penalty strength (default: {TEXT_C:g} for text, 1 for LIBSVM)")
    add(
        "--cv",
        type=_number(int, 2, 2**31, "2 or more folds"),
        nargs="?",
        const=5,
        metavar="FOLDS",
        help="choose C by cross-validation (5 folds if no number follows)",
    )
    add("--l1-ratio", type=share, metavar="R", help="0 is an L2 penalty (the default) and 1 is L1")
    add("--class-weight", choices=["balanced"], help="give every class the same total weight")
    add("--tol", type=positive, help="smaller is more exact")
    add("--max-iter", type=count, metavar="N", help="the most iterations to take")
    add("--ngrams", type=count, metavar="N", help="count runs of up to N words (default: 1)")
    add("--char-ngrams", type=_lengths, metavar="M-N", help="also count the pieces of M to N characters in words")
    add(
        "--tokenizer",
        choices=["unicode", "sklearn"],
        help="unicode (the default) suits any language; sklearn keeps only words of two or more letters or digits",
    )
    add("--min-df", type=count, metavar="N", help="ignore terms in fewer than N documents (default: 1)")
    add("--stream", action="store_true", help="keep the parsed rows in a temporary file, instead of in memory")
    add("--compress", action="store_true", help="prune and quantise the model, to about a tenth of its size for text")
    add("--multilabel", action="store_true", help="give each label its own probability, for rows with several")
    add(
        "--sparse-threshold",
        type=_number(float, 0, sys.float_info.max, "a number from 0"),
        metavar="T",
        help="with --multilabel, drop coefficients of this size or less as each label is fitted",
    )

    predict.add_argument("--proba", action="store_true", help="follow each label with its probability")
    predict.add_argument(
        "--top-k", type=count, metavar="K", help="the K likeliest labels (default: 1, or all with --proba)"
    )
    predict.add_argument(
        "--threshold",
        type=share,
        metavar="P",
        help="the labels with at least this probability (default for a --multilabel model: 0.5)",
    )
    evaluate.add_argument("--top-k", type=count, metavar="K", help="give precision and recall at K, as well as at 1")
    evaluate.add_argument("--threshold", type=share, metavar="P", help="score F1 as for predict --threshold P")
    inspect.add_argument("model", metavar="MODEL")
    inspect.add_argument("--top", type=count, default=10, metavar="N", help="terms for each class (default: 10)")
    inspect.set_defaults(threads=None)
    return parser


def _report(kind: str, message: Any) -> None:
    print(f"fastlogit: {kind}: {printable(' '.join(str(message).split()))}", file=sys.stderr)


def _check_training_options(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    if arguments.cv and (arguments.C or arguments.stream):
        parser.error("--cv cannot be combined with -C or --stream")
    if arguments.multilabel and (arguments.cv or arguments.stream):
        parser.error("--multilabel cannot be combined with --cv or --stream")
    if arguments.sparse_threshold is not None and not arguments.multilabel:
        parser.error("--sparse-threshold needs --multilabel")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status.

    Parameters
    ----------
    argv : sequence of str, optional
        The arguments; by default, those of the process.
    """
    parser = _parser()
    arguments = parser.parse_args(argv)
    if arguments.command == "train":
        _check_training_options(parser, arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # labels leave as they came, whatever the locale
    if argv is None:
        # The process is ours. Its imports make many objects but no garbage, so collections then and at exit find none.
        gc.set_threshold(1_000_000)
        atexit.register(gc.freeze)
    try:
        from ..core import threads  # imported late, so that --help and usage errors are instant
        from . import commands

        with warnings.catch_warnings(), threads.team(arguments.threads):
            warn_once = functools.cache(functools.partial(_report, "warning"))  # --stream meets each flaw again
            warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
            getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
        return 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`; the flush at exit must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        _report("error", f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError as error:
        _report("error", f"out of memory. {error}")
    except Exception as error:
        _report("error", error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}")
    return 1
