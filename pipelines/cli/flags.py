"""Flags made from the declarations in `pipelines.options`."""

import importlib.abc
import sys
import typing
from typing import Any

import click


class JobCommand(click.Command):
    """A command that also takes its job's options, and hands what follows `--` to Beam."""

    _has_options = False

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if not self._has_options:  # not before they are needed: `bpe --help` should not wait for pydantic
            from pipelines.options import details, options_of

            self._has_options = True
            names = [name for name in options_of(self.name or "") if details(name)["flag"] is not None]
            self.params += map(_flag, names)
        return super().get_params(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from pipelines.options import group_of

        groups: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            title = group_of(parameter.name or "") if isinstance(parameter, _JobFlag) else "Options"
            if record := isinstance(parameter, click.Option) and parameter.get_help_record(ctx):
                groups.setdefault(title, []).append(record)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=26)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" not in args or self.name == "explain":
            return super().parse_args(ctx, args)
        rest = super().parse_args(ctx, args[: args.index("--")])
        ctx.params["beam_args"] = args[args.index("--") + 1 :]
        return rest

    def invoke(self, ctx: click.Context) -> Any:
        """Pass on only the flags that were typed, so that a config's keys are not overridden by defaults."""
        for parameter in self.params:
            name = parameter.name or ""
            if isinstance(parameter, _JobFlag) and ctx.get_parameter_source(name) is click.core.ParameterSource.DEFAULT:
                del ctx.params[name]
        return super().invoke(ctx)


class _JobFlag(click.Option):
    pass


def flag_name(name: str) -> str:
    from pipelines.options import details

    return "--" + (details(name)["flag"] or name.replace("_", "-"))


def choices(annotation: Any) -> list[str]:
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for inner in typing.get_args(annotation) for choice in choices(inner)]


def _flag(name: str) -> click.Option:
    """Values stay text here; they are checked with the config's, in one place."""
    from pipelines.options import Options, details

    field = Options.model_fields[name]
    flag = flag_name(name)
    if isinstance(field.default, bool):
        return _JobFlag(
            [f"{flag}/--no-{flag[2:]}" if field.default else flag, name], is_flag=True, help=field.description
        )
    text = f"{field.description}" + ("" if field.default in (None, ()) else f"  [default: {field.default}]")
    metavar = details(name)["value"] or "|".join(choices(field.annotation))
    return _JobFlag([flag, name], multiple=field.default == (), metavar=metavar, help=text)


class _WithoutConnectors(importlib.abc.MetaPathFinder):
    _OPTIONAL = (
        *("apache_beam.io.gcp.", "apache_beam.io.aws.", "apache_beam.io.azure.", "apache_beam.io.hadoop"),
        *("google.cloud.dataflow", "apitools", "bson", "pandas", "IPython"),
    )

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name.startswith(self._OPTIONAL):
            raise ImportError(f"{name} is not loaded for a local run")


def skip_beam_connectors() -> None:
    """Beam imports pandas, IPython and each cloud's client if installed, which takes seconds. A local run uses none."""
    sys.meta_path.insert(0, _WithoutConnectors())
