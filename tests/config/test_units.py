import pytest

from streamrare import ConfigError, Monitor


@pytest.mark.parametrize("window", ["9" * 19, "1" * 5000, "9" * 400 + "h"], ids=len)
def test_overflowing_span_raises_config_error(window):
    with pytest.raises(ConfigError, match=r"window: .* is not a number of events"):
        Monitor(window=window)
