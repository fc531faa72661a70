"""The providers, and what differs between models, as tables."""

import re
from typing import NamedTuple

from oarlock.models.config import ModelConfig, Thinking


class Provider(NamedTuple):
    wire: str
    base_url: str
    url_variable: str
    key_variable: str | None
    #: Its id in genai-prices.
    priced_as: str | None
    #: The models of the tiers fast, default and reasoning.
    tiers: tuple[str, str, str] | None = None
    #: Other servers speak its format, and may need no key.
    keyless_elsewhere: bool = False
    #: Matches the ids of the models that it can search the web for, and what a search adds to the cost.
    searches_for: str | None = None
    search_usd: float = 0.0


#: A tier goes to the first of these whose key is set.
PROVIDERS = {
    "anthropic": Provider(
        "anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_API_KEY",
        "anthropic",
        ("claude-haiku-5-5", "claude-sonnet-5-5", "claude-opus-5-5"),
        searches_for="claude-",
        search_usd=0.01,
    ),
    "openai": Provider(
        "responses",
        "https://api.openai.com/v1",
        "OPENAI_BASE_URL",
        "OPENAI_API_KEY",
        "openai",
        ("gpt-6-luna", "gpt-6.2-sol", "gpt-6.3-astra"),
        keyless_elsewhere=True,
        searches_for=r"gpt-(?!oss)|o\d",
        search_usd=0.01,
    ),
    "openai-chat": Provider(
        "chat", "https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY", "openai", keyless_elsewhere=True
    ),
    "openrouter": Provider(
        "chat",
        "https://openrouter.ai/api/v1",
        "OPENROUTER_BASE_URL",
        "OPENROUTER_API_KEY",
        "openrouter",
        ("anthropic/claude-haiku-5.5", "anthropic/claude-sonnet-5.5", "anthropic/claude-opus-5.5"),
        searches_for="",
    ),
    "ollama": Provider("chat", "http://localhost:11434/v1", "OLLAMA_HOST", None, None),
}
BARE_NAMES = {"claude-": "anthropic", "gpt-": "openai"}

#: Credentials that commands never see.
KEY_VARIABLES = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "OPENAI_API_KEY", "OPENROUTER_API_KEY"),
    *(
        "AZURE_OPENAI_API_KEY",
        "GEMINI_API_KEY",
        "OLLAMA_API_KEY",
        "BRAVE_API_KEY",
        "OARLOCK_SECRET_KEY",
        "OARLOCK_TOKEN",
    ),
)

#: For Anthropic Messages, which must be told the most to write: the first row whose pattern starts the model's id.
_FACTS: tuple[tuple[str, int, Thinking, str | None], ...] = (
    (r"claude-3-(haiku|opus|sonnet)", 4096, "none", "disabled"),
    (r"claude-3-5", 8192, "none", "disabled"),
    (r"claude-opus-4-(0|1|2025)", 32_000, "budget", "disabled"),
    (r"claude-(3-7|\w+-4-(0|5|2025))", 64_000, "budget", "disabled"),
    (r"claude-sonnet-5-5", 64_000, "adaptive", "between_tools"),
    (r"claude-(fable|mythos|opus-5-[56]|sonnet-5-6)", 64_000, "adaptive", None),
    (r"claude-", 64_000, "adaptive", "disabled"),
    (r"", 8192, "none", "disabled"),
)


def anthropic_facts(id: str, own: ModelConfig) -> tuple[int, Thinking, str | None]:
    """The output limit to ask for, how the model takes thinking, and the type that turns it off, if one does."""
    _, max_tokens, thinking, off = next(row for row in _FACTS if re.match(row[0], id))
    return own.max_tokens or max_tokens, own.thinking or thinking, off
