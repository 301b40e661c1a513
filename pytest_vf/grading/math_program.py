"""A process that compares formulas with math-verify: a line of JSON in, a line of JSON out.

A formula such as 9^9^9^9 keeps SymPy busy in C, where only a signal that ends the process can stop it.
"""

import faulthandler
import json
import logging
import signal
import sys

from math_verify import parse, verify


def _end_after(seconds: float) -> None:
    """End this process after so many seconds, or never if they are 0.

    They are seconds of CPU time, so that a busy machine changes no score. Windows has only the wall clock.
    """
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)
    elif seconds:
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def main(seconds: float) -> None:
    out = sys.stdout
    sys.stdout = sys.stderr  # so that nothing that a library prints is taken for a result
    logging.disable()
    # The first comparison builds the grammar, which must not count against a reply's time.
    sample = parse(r"\boxed{x + 1}", parsing_timeout=None)
    verify(sample, sample, timeout_seconds=None)
    for line in sys.stdin:
        reply, answer = json.loads(line)
        _end_after(seconds)
        is_marked = r"\boxed" in answer or (answer.startswith("$") and answer.endswith("$"))
        gold = parse(answer if is_marked else rf"\boxed{{{answer}}}", parsing_timeout=None)
        print(json.dumps(bool(gold)), file=out, flush=True)
        found = parse(reply, parsing_timeout=None)
        is_equal = bool(verify(gold, found, timeout_seconds=None))
        _end_after(0)
        as_text = next((one for one in found if isinstance(one, str)), None)
        print(json.dumps([is_equal, as_text]), file=out, flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
