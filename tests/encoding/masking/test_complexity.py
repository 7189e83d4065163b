"""Masking takes time linear in the length of a value."""

from tests.capped import linux_only, run_script

SCRIPT = """
from streamrare.encoding.masking.masker import Masker

apply_caps(mebibytes=100, cpu_seconds=10)
for character in " ", ":", "=", "_":
    print(Masker({}).mask_value("password", character * 200_000 + "hunter2")[:3])
"""
EMBEDDED_PAIR_SCRIPT = """
from streamrare.encoding.masking.masker import Masker

apply_caps(mebibytes=100, cpu_seconds=10)
pair = '{"name": "password", "value": "hunter2"}'
for prefix in "[", '{"value":', pair, '"a",':
    print("hunter2" in Masker({}).mask_value("body", prefix * 20_000 + pair))
"""


@linux_only
def test_long_run_of_punctuation_is_masked_within_the_cpu_limit():
    assert run_script(SCRIPT) == ["***"] * 4


@linux_only
def test_long_or_deeply_nested_embedded_json_is_masked_within_the_cpu_limit():
    assert run_script(EMBEDDED_PAIR_SCRIPT) == ["False"] * 4
