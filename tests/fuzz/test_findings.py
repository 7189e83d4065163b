"""The fuzz targets pass on their seeds, and on the inputs with which the fuzzer found a fault."""

import pytest

from streamrare.sources.formats import ParseOptions
from tests.fuzz.seeds import SEEDS
from tests.fuzz.targets import TARGETS, read_in_chunks


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_passes_on_its_seeds(name):
    for seed in SEEDS[name]:
        TARGETS[name](seed)


def read_items(data, chunk_size, format):
    events, rejects = read_in_chunks(data, chunk_size, ParseOptions(format))
    assert rejects == []
    return [items for _, (items, _) in events]


@pytest.mark.parametrize("chunk_size", [1, 1000])
@pytest.mark.parametrize("separator", ",;\t")
def test_the_separator_of_baskets_does_not_depend_on_the_chunks(chunk_size, separator):
    data = f'"tea"\nwhole milk\nbread{separator}whole milk\n'.encode()
    milk = ("item", "whole milk")
    expected = [{("item", "tea")}, {milk}, {("item", "bread"), milk}]
    assert read_items(data, chunk_size, "baskets") == expected


def test_an_event_with_one_field_is_not_decoded_as_a_basket():
    assert read_items(b'{"a": 1}\n["x"]\n', 1000, "jsonl") == [{("a", "1")}, {("item", "x")}]
