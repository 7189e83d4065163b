"""The help of `mine`, which lists the methods or, given one, shows its parameters."""

from itertools import groupby

import click

from streamrare.cli.options import THRESHOLD_OPTIONS
from streamrare.config.parameters import MiningParameters
from streamrare.config.settings import DEFAULT_MIN_SUPPORT, Settings
from streamrare.mining.method import MiningMethod
from streamrare.mining.registry import METHODS


class MineCommand(click.Command):
    """A command whose help depends on the METHOD among its arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["method"] = next((arg for arg in args if arg in METHODS), None)
        return super().parse_args(ctx, args)

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if (name := ctx.meta.get("method")) is None:
            super().format_help_text(ctx, formatter)
            return
        formatter.write_paragraph()
        with formatter.indentation():
            question, citation = METHODS[name].question, METHODS[name].citation
            suffix = f" ({citation})" if citation else ""
            formatter.write_text(f"{name}: {question}{suffix}")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (p for p in self.get_params(ctx) if isinstance(p, click.Option))
        rows = {p.name: row for p in options if (row := p.get_help_record(ctx))}
        sections: dict[str, list[tuple[str, str]]] = {}
        if method := METHODS.get(ctx.meta.get("method") or ""):
            sections["Parameters"] = [
                (rows[name][0], rows[name][1] + _format_parameter_note(method, name))
                for name in (*method.required_parameters, *method.optional_parameters)
                if name in rows
            ]
        else:
            for category, entries in groupby(METHODS.items(), lambda entry: entry[1].category):
                sections.setdefault(category, []).extend((name, m.question) for name, m in entries)
        sections["Options"] = [
            row for name, row in rows.items() if name not in MiningParameters.__struct_fields__
        ]
        for title, section in sections.items():
            formatter.write_paragraph()
            formatter.write_text(f"{title}:")
            with formatter.indentation():
                formatter.write_dl(section or [("none", "")])


def _format_parameter_note(method: MiningMethod, name: str) -> str:
    """Return the suffix of the help of parameter `name`: its requirement, choices or default."""
    if name in method.required_parameters:
        return "  [required]"
    if name in method.required_one_of:
        return f"  [one of {', '.join(method.required_one_of)} is required]"
    if name == "measures":
        return f"  [there are {', '.join(method.list_measures())}]"
    default = method.defaults.get(name, getattr(Settings(), name, None))
    if name == "min_support" and not THRESHOLD_OPTIONS & method.defaults.keys():
        default = DEFAULT_MIN_SUPPORT
    text = ", ".join(default) if isinstance(default, tuple) else default
    return f"  [default: {text}]" if text else ""
