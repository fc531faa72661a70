"""Events and other values to JSON and back."""

import json
from typing import Any, get_args

import msgspec

from oarlock.protocol.events import BaseEvent, Event, UnknownEvent

_encoder = msgspec.json.Encoder()
_decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)
_KNOWN = {kind.type for kind in get_args(Event)}


class _Envelope(BaseEvent, frozen=True):
    type: str


def well_formed(text: str) -> str:
    """Join surrogate pairs, and replace the lone surrogates that UTF-8 cannot hold."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def encode(value: Any) -> bytes:
    """JSON that is valid UTF-8, whatever its strings hold."""
    try:
        return _encoder.encode(value)
    except UnicodeEncodeError:
        return well_formed(json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":"))).encode()


def encode_event(event: Event) -> bytes:
    """The event as one line of JSON: the bytes that the log holds."""
    return event.raw if event.type == "unknown" else encode(event)


def decode_event(data: bytes) -> Event:
    try:
        return _decoder.decode(data)
    except msgspec.ValidationError:
        head = msgspec.json.decode(data, type=_Envelope)
        if head.type in _KNOWN:
            raise
        return UnknownEvent(data, seq=head.seq, session_id=head.session_id, run_id=head.run_id, ts=head.ts)
