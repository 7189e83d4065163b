"""A TOML syntax error names its cause and quotes no value."""

import pytest

from streamrare.common.errors import ConfigError
from streamrare.config.parsing import read_toml


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('name\u00a0= "hunter2"', "U+00A0 NO-BREAK SPACE there; type a plain space"),
        ("name = \u201chunter2\u201d", "LEFT DOUBLE QUOTATION MARK there; type a straight quote"),
        ('name = "hunter2\u201d', "RIGHT DOUBLE QUOTATION MARK there; type a straight quote"),
        ('\u200bname = "hunter2"', "ZERO WIDTH SPACE"),
        ('name = "hunter2\x1b"', "U+001B"),
        ("name = hunter2", 'if name is text, put it in "quotes"'),
        ("window = 24h", 'if window is text, put it in "quotes"'),
        ("follow = True", "lower case"),
        ('state = "C:\\Users\\hunter2"', "backslash twice"),
        ('state = "C:\\hunter2"', "backslash twice"),
        ("name: hunter2", "name = value"),
    ],
)
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", ""])
def test_a_syntax_error_names_its_cause(tmp_path, line, cause, line_ending):
    (path := tmp_path / "config.toml").write_bytes(f"# caf\u00e9\n{line}{line_ending}".encode())
    with pytest.raises(ConfigError) as error:
        read_toml(path)
    assert cause in str(error.value)
    assert "hunter2" not in str(error.value)


def test_duplicate_key_error_has_no_syntax_hint(tmp_path):
    (path := tmp_path / "config.toml").write_text("max_size = 2\nmax_size = 3\n")
    with pytest.raises(ConfigError, match=r"Cannot overwrite a value \(at line 2, column \d+\)$"):
        read_toml(path)
