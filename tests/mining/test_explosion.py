"""A search that exceeds its limit fails quickly, before it has produced any output."""

import pytest

from streamrare import LimitError, Monitor, mine
from tests.capped import linux_only, run_script

SCRIPT = """
import sys
from streamrare.cli import main

def run_command(path, *arguments):
    sys.argv = ["streamrare", "mine", arguments[0], path, *arguments[1:]]
    try:
        main()
    except SystemExit as exit:
        print("exit", exit.code, flush=True)

small, wide = sys.argv[1:]
commands = [
    "frequent --min-count 2",
    "frequent --min-count 2 --output text",
    "frequent --min-count 2 --rank-by count",
    "frequent --min-count 2 --top 3",
    "rare --rare-below 4",
    "rules --min-count 2",
    "rare-rules --min-count 4 --min-rule-count 2 --max-size 6 --limit 200000",
]
for command in commands:  # This loads the kernels.
    run_command(small, *command.split())
print("capped")
apply_caps(mebibytes=300, cpu_seconds=20)
for command in commands:
    run_command(wide, *command.split())
"""


@linux_only
def test_the_command_prints_nothing_under_caps_on_memory_and_time(tmp_path):
    (tmp_path / "small.dat").write_text("a b c\n" * 3)
    (tmp_path / "wide.dat").write_text(f"{' '.join(map(str, range(50)))}\n" * 3)
    lines = run_script(SCRIPT, tmp_path / "small.dat", tmp_path / "wide.dat")
    assert lines[lines.index("capped") + 1 :] == ["exit 1"] * 7


def test_results_that_exceed_the_buffer_are_complete_and_in_order(monkeypatch):
    baskets = [list(range(15))] * 2
    expected = list(mine("frequent", baskets, min_count=2, lazy=True))
    monkeypatch.setattr("streamrare.mining.search.itemset_batch.MAX_BUFFER_BYTES", 100_000)
    assert mine("frequent", baskets, min_count=2) == expected
    assert len(expected) == 2**15 - 1


def test_absent_itemsets_count_towards_the_limit():
    baskets = [[item] for item in range(100)]
    assert len(mine("minimal-rare", baskets, min_count=1, include_absent=True)) == 4950
    with pytest.raises(LimitError, match="limit of 4,949 itemsets"):
        mine("minimal-rare", baskets, min_count=1, include_absent=True, limit=4949)


def test_the_rules_of_a_monitor_stop_at_the_limit():
    monitor = Monitor(min_count=100, min_rule_count=2, max_size=3)
    monitor.learn([list(range(400))] * 3)
    with pytest.raises(LimitError, match="limit of 5,000,000 itemsets"):
        monitor.rules()
