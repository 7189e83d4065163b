"""The fields of which nothing is stored, not even a mask."""

from streamrare.config.settings import Settings


class DroppedFields:
    """The fields with the role `ignored`, and those nested in them that no setting references."""

    def __init__(self, settings: Settings) -> None:
        self.names = settings.dropped_fields
        self._prefixes = tuple(f"{name}." for name in self.names)
        self._required_fields = {*settings.referenced_fields, settings.group_by}

    def __contains__(self, name: object) -> bool:
        is_nested = isinstance(name, str) and name.startswith(self._prefixes)
        return name in self.names or (is_nested and name not in self._required_fields)

    def find_matching_names(self, fields: list[str]) -> set[str]:
        """Return the configured names that cause any of `fields` to be dropped."""
        paths = [f"{field}." for field in fields if field in self] if self.names else []
        return {name for name in self.names if any(path.startswith(f"{name}.") for path in paths)}
