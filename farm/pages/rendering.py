"""Templates, and how figures are written in them. Whatever a template prints is escaped."""

from datetime import UTC, datetime
from typing import Any

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from farm.cli.display import plain, tally
from farm.pages.charts import Scale, kernel_gain, serving_gain
from farm.tracking.links import board_link, link

# Nothing comes from the network, and no script or style in a page's own text is run.
POLICY = {"Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'"}
_LEVEL_NAMES = {
"L0": "parse", "L1": "compile", "L2": "correctness", "L3": "benchmark", "L4": "serving",
}  # fmt: skip
_FRESH = {"Cache-Control": "no-cache"}


def render(template: str, status: int = 200, /, **context: Any) -> HTMLResponse:
    page = _TEMPLATES.get_template(f"{template}.html").render(context)
    return HTMLResponse(page, status, POLICY | _FRESH)


def _printable(value: object) -> object:
    """Control characters are spelt out, as some of them reorder the text around them."""
    return plain(value).plain if isinstance(value, str) and not isinstance(value, Markup) else value


def _ratio(value: float) -> str:
    return (
        f"{value:.2f}" if 0.1 <= value < 10 else f"{value:.1f}" if value >= 10 else f"{value:.2g}"
    )


def _change(ratio: float) -> str:
    return f"{100 * (ratio - 1):+z.1f}".replace("-", "\N{MINUS SIGN}")


def _figure(value: float) -> str:
    """Three significant digits, and never an exponent for a large one."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _duration(microseconds: float) -> str:
    in_ms = microseconds >= 1000
    return f"{_figure(microseconds / 1000)} ms" if in_ms else f"{_figure(microseconds)} µs"


def _when(time: datetime) -> str:
    return f"{time:%-d %b, %H:%M}" if time.year == datetime.now(UTC).year else f"{time:%-d %b %Y}"


_TEMPLATES = Environment(
    loader=PackageLoader("farm.pages"),
    autoescape=True,
    finalize=_printable,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {
    "link": link,
    "board_link": board_link,
    "Scale": Scale,
    "LEVEL_NAMES": _LEVEL_NAMES,
}
_TEMPLATES.filters |= {
    "ratio": _ratio,
    "change": _change,
    "figure": _figure,
    "duration": _duration,
    "when": _when,
    "number": "{:,}".format,
    "share": "{:.0%}".format,
    "tally": tally,
    "kernel_gain": kernel_gain,
    "serving_gain": serving_gain,
}
