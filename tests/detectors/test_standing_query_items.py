"""How a standing query names items."""

from streamrare import Monitor

CARD = "4111111111111111"
QUERY = {"name": "vip", "method": "frequent", "every": 100}
QUERY |= {"parameters": {"min_count": 5, "only": [f"card={CARD}"]}}
OTHERS = [{"card": "none", "do": "look"}]


def test_a_query_may_name_a_card_by_its_number():
    monitor = Monitor(queries=[QUERY], window=100, slide=100)
    [alert] = monitor.update(OTHERS * 190 + [{"card": CARD}] * 10)
    assert alert.items[0].value.startswith("411111***")


def test_a_misspelt_field_is_warned_of_once(caplog):
    monitor = Monitor(queries=[QUERY | {"parameters": {"only": [f"crad={CARD}"]}}])
    monitor.update(OTHERS * 2500)
    [warning] = [line for line in caplog.messages if "crad" in line]
    assert warning.endswith("did you mean 'card'?")
    assert CARD not in warning
