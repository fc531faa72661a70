"""Prices and context windows from genai-prices, cached on disk because importing it takes longer than all the rest."""

import os
import time
import zlib
from contextlib import suppress
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import Any

import msgspec
from msgspec import Struct

from oarlock.models.config import Prices
from oarlock.protocol.content import Usage


class Listing(Struct, frozen=True):
    """`tiers` pairs the prompt size above which prices apply with those prices. It is empty for an unknown price."""

    tiers: tuple[tuple[int, Prices], ...] = ()
    context_window: int | None = None
    expires: float | None = None

    def cost(self, usage: Usage) -> float | None:
        if not self.tiers:
            return None
        rates = next(prices for start, prices in reversed(self.tiers) if usage.input_tokens > start or not start)
        micro = (
            max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens) * rates.input
            + usage.cache_read_tokens * (rates.input if rates.cache_read is None else rates.cache_read)
            + usage.cache_write_tokens * (rates.input if rates.cache_write is None else rates.cache_write)
            + usage.output_tokens * rates.output
        )
        return round(micro * 1000) / 1e9


Key = tuple[str, str, str]  # the provider's id in genai-prices, the base URL, and the model's id
_known: dict[Key, Listing] = {}


def cached(key: Key) -> Listing | None:
    if key not in _known:
        with suppress(OSError, msgspec.DecodeError), open(_cache_file(key), "rb") as file:
            stored_key, listing = msgspec.json.decode(file.read(), type=tuple[Key, Listing])
            if stored_key == key:
                _known[key] = listing
    found = _known.get(key)
    return found if found and (found.expires is None or found.expires > time.time()) else None


def look_up(key: Key) -> Listing:
    """Slow the first time, so call it on a thread."""
    listing = _known[key] = _from_package(*key)
    with suppress(OSError):
        os.makedirs(os.path.dirname(path := _cache_file(key)), exist_ok=True)
        with open(path, "wb") as file:  # A reader that finds half of it only looks it up again.
            file.write(msgspec.json.encode((key, listing)))
    return listing


def _cache_file(key: Key) -> str:
    from platformdirs import user_cache_dir

    package = find_spec("genai_prices")
    installed = os.stat(package.origin).st_mtime_ns if package and package.origin else 0
    return os.path.join(user_cache_dir("oarlock"), "prices", f"{zlib.crc32(ascii((key, installed)).encode()):x}.json")


def _from_package(provider: str, base_url: str, id: str) -> Listing:
    from genai_prices.data_snapshot import get_snapshot

    snapshot, now = get_snapshot(), datetime.now(UTC)
    try:
        seller = snapshot.find_provider(None, None, base_url)
    except LookupError:
        seller = snapshot.find_provider(None, provider, None)
    try:
        model = snapshot.find_provider_model(id, seller, None, None)[1]
    except LookupError:
        return Listing()
    price = model.get_prices(now)
    rates: list[Any] = [getattr(price, f"{name}_mtok", None) for name in Prices.__struct_fields__]
    if None in rates[:2]:
        return Listing(context_window=model.context_window)
    starts = sorted({0, *(tier.start for rate in rates for tier in getattr(rate, "tiers", ()))})
    tiers = tuple((start, Prices(*(_rate_above(rate, start) for rate in rates))) for start in starts)
    rules = [entry.constraint for entry in model.prices if entry.constraint] if isinstance(model.prices, list) else []
    settled = all(hasattr(rule, "start_date") and rule.active(now) for rule in rules)
    # A price that depends on the hour, or changes on a coming day, holds to the end of this quarter of an hour.
    return Listing(tiers, model.context_window, None if settled else (now.timestamp() // 900 + 1) * 900)


def _rate_above(rate: Any, start: int) -> Any:
    if hasattr(rate, "tiers"):
        rate = next((tier.price for tier in reversed(rate.tiers) if tier.start <= start), rate.base)
    return None if rate is None else float(rate)
