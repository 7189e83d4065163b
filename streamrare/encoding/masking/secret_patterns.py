"""Find secrets by their own format, regardless of the field name."""

import re
from base64 import b64decode
from collections.abc import Callable

from streamrare.encoding.masking.secret_names import (
    BASE64_CARD,
    CARD_LABEL,
    CARD_SEPARATORS,
    find_secret_kind,
)

type SecretReplacer = Callable[[str, str], str]
"""Returns the replacement for a secret, given the secret and the label of its kind."""

MASK_MARKER = "***"
"""Part of every mask. No pattern here matches a mask, so masking is idempotent."""

# By network: the leading digits, and the lengths that it issues. 13 and 14 digits are left to
# the field's name, as barcodes have those lengths and one in ten passes the Luhn test.
_CARD_NETWORK_PATTERN = re.compile(
    r"3[47]\d{13}|(?:5[1-5]|2[2-7])\d{14}|(?:4\d|35|5[06-8]|6\d)\d{14}(?:\d{3})?", re.ASCII
)
_WITHOUT_SEPARATORS = str.maketrans("", "", CARD_SEPARATORS)
_LUHN_DOUBLED_DIGITS = str.maketrans("0123456789", "0246813579")
# A magnetic stripe has %B before the number.
_CARD_NUMBER_PATTERN = re.compile(
    r"(?=[2-6])(?:(?<![A-Za-z\d])|(?<=%B))(?<!\d\.)(?<!\*\*\*)"
    r"(?:\d{15,19}|(?<!\w-)\d{4}([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{5})(?!-\w))"
    r"(?![A-Za-z\d]|\.(?!0\b)\d)",
    re.ASCII,
)
# Track 1 has the holder's name after the number, and EMV writes D for track 2's separator. After
# the expiry date and the service code come the verification values.
_TRACK = re.compile(
    r"(?:(?<![A-Za-z\d*])|(?<=%B))(?P<card>\d{15,19})(?P<expiry>(?:[=Dd]|\^[^^]{0,26}\^)\d{7})"
    r"(?P<verification>\d*+)(?!\*)",
    re.ASCII,
)
_BASE64_CARD = re.compile(rf"(?<![A-Za-z\d+/*]){BASE64_CARD}(?![A-Za-z\d+/=])", re.ASCII)
_TOKEN = re.compile(
    r"(?<![\w-])(?:eyJ[\w-]{8,}+\.[\w-]{2,}+(?:\.[\w-]*+){1,3}"
    r"|(?:[sr]k_(?:live|test)|whsec|gh[pousr]|github_pat)_\w{16,}"
    r"|(?:xox[abprs]|glpat|sk-(?:proj|ant))-[\w-]{16,}|AIza[\w-]{35})"
    r"|-----BEGIN [A-Z ]{0,12}PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*+-----|\Z)",
    re.ASCII,
)
AUTH_SCHEMES = ("basic", "bearer", "token", "apikey", "oauth", "negotiate", "ntlm", "ssws")
"""The schemes that precede the credentials in an Authorization header."""
_CREDENTIALS = re.compile(
    r"""(?P<header>authorization(?:\\?["'])?[:=] ?(?:\\?["'])?)?"""
    rf"(?<![a-z])(?P<scheme>{'|'.join(AUTH_SCHEMES)}) (?P<secret>[\w.~+/-]{{4,}}+=*+)(?!\*)",
    re.ASCII | re.IGNORECASE,
)
# Of a signed URL or request, and of Digest authentication.
_SIGNATURE = re.compile(
    r'([Ss]ignature=|response=\\?")([0-9a-f]{32,}+|[A-Za-z\d%+/]{26,}(?:=|%3D)++)(?!\*)', re.ASCII
)
_URL_PASSWORD_PATTERN = re.compile(r"(://[^\s:/@]*+:)([^\s/]{1,256})(?=@)")
_ASSIGNMENT_NAME_PATTERN = re.compile(
    r"""(?<![\w-])(?P<option>(?=--))?(?P<name>[\w-]++)"""
    r"""(?:\\?["']: ?|: |(?:\]| )?= ?(?=\S)|(?(option) (?=[^\s-])|(?!)))"""
)
_ASSIGNMENT_VALUE_PATTERN = re.compile(
    r"""(\\?["'])(?P<quoted>(?:(?!\1)(?:\\.|.))*+)|(?P<bare>[^\s&;,"'\\{}]++)"""
)
_BRACE = re.compile("[{}]")
_MAX_PATH_SEGMENTS = 8


def is_card_number(text: str) -> bool:
    """Return whether `text` has a network's prefix and length, and passes the Luhn check."""
    if text.count(".") == 1:  # A decimal number.
        return False
    digits = extract_card_digits(text)
    if not _CARD_NETWORK_PATTERN.fullmatch(digits):
        return False
    return sum(map(int, digits[::-2] + digits[-2::-2].translate(_LUHN_DOUBLED_DIGITS))) % 10 == 0


def extract_card_digits(text: str) -> str:
    """Return the digits of the card number `text`, which may be grouped or in base64."""
    if text.endswith("=") and _BASE64_CARD.fullmatch(text):
        return str(int.from_bytes(b64decode(text)))
    return text.translate(_WITHOUT_SEPARATORS)


def replace_secrets(text: str, replacer: SecretReplacer) -> str:
    """Return `text` with each recognizable secret replaced by `replacer(secret, label)`."""

    def replace_card(match: re.Match[str]) -> str:
        return replacer(match[0], CARD_LABEL) if is_card_number(match[0]) else match[0]

    def replace_track(match: re.Match[str]) -> str:
        if not is_card_number(match["card"]):
            return match[0]
        verification = match["verification"] and replacer(match["verification"], "security code")
        return replacer(match["card"], CARD_LABEL) + match["expiry"] + verification

    def replace_url_password(match: re.Match[str]) -> str:
        return match[0] if MASK_MARKER in match[2] else match[1] + replacer(match[2], "password")

    def replace_credentials(match: re.Match[str]) -> str:
        secret = match["secret"]
        replacement = replacer(secret, "token") if _are_credentials(**match.groupdict()) else secret
        return match[0].removesuffix(secret) + replacement

    if not text.isdecimal():
        text = _TOKEN.sub(lambda match: replacer(match[0], "token"), text)
        text = _CREDENTIALS.sub(replace_credentials, text)
        text = _SIGNATURE.sub(lambda match: match[1] + replacer(match[2], "token"), text)
        text = _replace_named_secrets(
            _URL_PASSWORD_PATTERN.sub(replace_url_password, text), replacer
        )
        text = _TRACK.sub(replace_track, _BASE64_CARD.sub(replace_card, text))
    return _CARD_NUMBER_PATTERN.sub(replace_card, text)


def _are_credentials(header: str | None, scheme: str, secret: str) -> bool:
    """Distinguish credentials from prose such as `Basic Economy` and `token expired`."""
    if header:
        return not (secret.isalpha() and secret[1:].islower())
    if scheme.lower() != "basic":
        return len(secret) >= 16 and any(map(str.isdigit, secret))
    try:
        login = b64decode(secret.rstrip("=") + "==").decode()
    except ValueError:
        return False
    return len(login) > 4 and ":" in login and login.rstrip().isprintable()


class JsonPathTracker:
    """Tracks the enclosing keys while a text that may be invalid JSON is scanned key by key."""

    def __init__(self) -> None:
        self._keys = [""]

    def enter_key(self, preceding_text: str, key: str) -> str:
        """Return the dotted path of `key`. `preceding_text` is the text since the previous key."""
        for brace in _BRACE.findall(preceding_text):
            if brace == "{":
                self._keys.append("")
            elif len(self._keys) > 1:
                self._keys.pop()
        self._keys[-1] = key
        return ".".join(filter(None, self._keys[-_MAX_PATH_SEGMENTS:]))


def _replace_named_secrets(text: str, replacer: SecretReplacer) -> str:
    """Replace the values of secret names in query strings, command lines and embedded JSON."""
    parts = []
    copied_end = offset = 0
    path = JsonPathTracker()
    while name_match := _ASSIGNMENT_NAME_PATTERN.search(text, offset):
        name = path.enter_key(text[offset : name_match.start()], name_match["name"])
        offset = name_match.end()
        kind = find_secret_kind(name)
        if kind and (value_match := _ASSIGNMENT_VALUE_PATTERN.match(text, offset)):
            start, offset = value_match.span("quoted" if value_match[1] else "bare")
            value = text[start:offset]
            # As in "Invalid password: too short".
            is_bare = not value_match[1] and name_match["option"] is None
            is_prose = is_bare and name_match[0].endswith(" ") and value.isalpha()
            if kind.matches_value(value) and not (is_prose or MASK_MARKER in value):
                parts += [text[copied_end:start], replacer(value, kind.label)]
                copied_end = offset
    return "".join([*parts, text[copied_end:]])
