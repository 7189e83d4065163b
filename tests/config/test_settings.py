import pytest

from streamrare import ConfigError, Monitor, mine


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"windw": 5}, "unknown setting 'windw'; did you mean 'window'?"),
        ({"window": "soon"}, "window: 'soon' is not a number of events"),
        ({"window": 0}, "window: 0 is not"),
        ({"window": 10, "slide": 20}, "slide (20 events) is longer than window (10 events)"),
        ({"slide": "all"}, "slide: give a number"),
        ({"min_count": 0}, "min_count: expected int >= 1"),
        ({"min_count": True}, "min_count: expected int"),
        ({"min_support": float("nan")}, "min_support: expected float"),
        ({"min_count": 1, "min_support": 0.5}, "not both"),
        ({"min_severity": "loud"}, "'loud' is not one of"),
        ({"fields": {"a": {"rol": "number"}}}, "did you mean 'role'?"),
        ({"fields": {"a": {}, "b": {"role": "text"}}}, "fields.b.role: 'text' is not one of"),
        ({"fields": {"a": {"bins": [3, 1]}}}, "ascending order"),
        ({"fields": {"a": {"bins": [1], "role": "entity"}}}, "bins need the role 'number'"),
        ({"dependencies": [{"if": ["a"], "then": "a"}]}, "dependencies[0]: a dependency cannot"),
        ({"dependencies": [{"if": ["a", "b", "c"], "then": "d"}]}, "length <= 2"),
    ],
)
def test_invalid_setting_raises_a_one_line_error(options, expected_message):
    with pytest.raises(ConfigError) as error:
        Monitor(**options)
    assert expected_message in str(error.value)
    assert "\n" not in str(error.value)


def test_min_support_is_compared_without_rounding_error():
    baskets = [["a"]] * 7 + [["b"]] * 18
    assert [pattern.count for pattern in mine("frequent", baskets, min_support=0.28)] == [18, 7]
