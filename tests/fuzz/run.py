"""Fuzz the parsers with atheris: `python -m tests.fuzz.run SECONDS [TARGET...]`.

The corpus of each target grows in build/fuzz/TARGET, and failing inputs are written beside it.
"""

import logging
import multiprocessing
import os
import sys
from pathlib import Path

OUTPUT_DIRECTORY = Path("build/fuzz")
TIMEOUT_SECONDS = 5
MAX_MEBIBYTES = 1024


def fuzz_target(name, seconds):
    """Fuzz the target `name` for `seconds`, and exit the process with libFuzzer's status."""
    import atheris

    with (OUTPUT_DIRECTORY / f"{name}.log").open("w") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    logging.disable()
    os.environ["STREAMRARE_MASK_KEY"] = "a key for the fuzzer only"
    # The formats are imported on demand, which would be too late to instrument them.
    with atheris.instrument_imports(include=["streamrare"]):
        from streamrare.sources.formats.debezium import parser  # noqa: F401
        from tests.fuzz.seeds import SEEDS
        from tests.fuzz.targets import TARGETS
    (corpus := OUTPUT_DIRECTORY / name).mkdir(exist_ok=True)
    for index, seed in enumerate(SEEDS[name]):
        (corpus / f"seed-{index}").write_bytes(seed)
    options = {
        "max_total_time": seconds,
        "timeout": TIMEOUT_SECONDS,
        "rss_limit_mb": MAX_MEBIBYTES,
        "max_len": 2048,
        "artifact_prefix": f"{corpus}-",
    }
    flags = [f"-{option}={value}" for option, value in options.items()]
    atheris.Setup([name, *flags, str(corpus)], lambda data: TARGETS[name](data))
    atheris.Fuzz()


def main(seconds, *names):
    """Fuzz each of `names`, or all targets, in a process of its own. Return the exit status."""
    from tests.fuzz.targets import TARGETS

    if unknown := set(names) - TARGETS.keys():
        return f"unknown target {min(unknown)!r}; choose from {', '.join(TARGETS)}"
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    failure_count = 0
    for name in names or TARGETS:
        process = multiprocessing.get_context("spawn").Process(
            target=fuzz_target, args=(name, int(seconds))
        )
        process.start()
        process.join()
        failure_count += process.exitcode != 0
        outcome = f"FAILED, see {OUTPUT_DIRECTORY / name}.log" if process.exitcode else "ok"
        print(f"{name}: {outcome}", flush=True)
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
