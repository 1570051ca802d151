"""The command line: parse options, call the library, print."""

import gc
import itertools
import logging
import os
import re
import sys
from collections.abc import Sequence

import cyclopts
import pydantic

from sensilla.errors import SensillaError, in_full
from sensilla.machine import rare_collections
from sensilla.options import USUAL_SHARE, option_error

USER_ERROR, INTERRUPTED, BROKEN_PIPE = 2, 130, 141
SHARES = ("--prune", "--low-rank", "--tensor-train")


def run(arguments: Sequence[str]) -> int:
    """Runs one command and returns its exit status."""
    from sensilla.cli.demo import app  # with every other command
    from sensilla.cli.show import NoteHandler, say

    logger, handler = logging.getLogger("sensilla"), NoteHandler()
    logger.addHandler(handler)
    try:
        with in_full():
            app(_with_shares(arguments), exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except SensillaError as error:
        say(f"error: {error}")
        return USER_ERROR
    except cyclopts.CycloptsError as error:
        cause = error.__cause__
        text = str(option_error(cause, []) if isinstance(cause, pydantic.ValidationError) else error)
        say("error: " + re.sub(r"://[^\s']+", "://...", text))  # a URL may hold a secret
        return USER_ERROR
    except MemoryError:
        say("error: there is not enough memory. Use fewer files or channels, or a longer --hop.")
        return USER_ERROR
    except KeyboardInterrupt:
        say("Interrupted.")
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    finally:
        logger.removeHandler(handler)
    return 0


def _with_shares(words: Sequence[str]) -> list[str]:
    """These options may go without their number, which cyclopts cannot tell from the next word."""
    return [
        f"{word}={USUAL_SHARE}" if word in SHARES and not re.fullmatch(r"-?[\d.]+%?", after) else word
        for word, after in itertools.pairwise([*words, ""])
    ]


def main() -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    with rare_collections():
        status = run(sys.argv[1:])
        gc.freeze()  # or Python would scan all of torch once more on the way out
    sys.exit(status)
