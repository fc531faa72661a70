"""Markdown as HTML that runs nothing and loads nothing, whoever wrote it."""

import re
from collections.abc import Sequence
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

#: A longer text is shown as it is.
MAX_RENDERED_CHARS = 200_000
_LINK = re.compile(r"https?://|mailto:", re.I)
_ELSEWHERE = 'target="_blank" rel="noopener noreferrer"'


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_LINK.match(url))


def _link(self: Any, tokens: Sequence[Token], at: int, options: Any, env: Any) -> str:
    """Its title is where it leads, whatever the author called it."""
    url = escape(str(tokens[at].attrs["href"]))
    return f'<a href="{url}" title="{url}" {_ELSEWHERE}>'


def _image(self: Any, tokens: Sequence[Token], at: int, options: Any, env: Any) -> str:
    """An image's URL can carry data away, so it takes a click."""
    url, label = escape(str(tokens[at].attrs["src"])), escape(tokens[at].content)
    return f'<a href="{url}" title="{url}" {_ELSEWHERE}>Image: {label or url}</a>'


def _cell(self: Any, tokens: Sequence[Token], at: int, options: Any, env: Any) -> str:
    """The page's policy forbids style attributes."""
    side = str(tokens[at].attrs.get("style", "")).removeprefix("text-align:")
    return f'<{tokens[at].tag} class="{side}">' if side else f"<{tokens[at].tag}>"


_parser = _Markdown("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
for _name, _rule in {"link_open": _link, "image": _image, "th_open": _cell, "td_open": _cell}.items():
    _parser.add_render_rule(_name, _rule)


def rendered(text: str) -> str:
    return str(_parser.render(text)) if len(text) <= MAX_RENDERED_CHARS else f"<pre>{escape(text)}</pre>"
