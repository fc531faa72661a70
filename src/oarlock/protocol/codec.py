"""Events and other values to JSON and back."""

import json
from typing import Any, get_args

import msgspec

from oarlock.protocol.events import BaseEvent, ChildEvent, Event, UnknownEvent


def _dumped(value: Any) -> Any:
    if not hasattr(type(value), "model_dump"):
        raise TypeError(f"{type(value).__name__} has no JSON form")
    return value.model_dump(mode="json", by_alias=True)


_encoder = msgspec.json.Encoder(enc_hook=_dumped)
_decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)
_KNOWN = {kind.type for kind in get_args(Event)}


class _Envelope(BaseEvent, frozen=True):
    type: str
    event: msgspec.Raw = msgspec.Raw(b"null")


def well_formed(text: str) -> str:
    """Join surrogate pairs, and replace the lone surrogates that UTF-8 cannot hold."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def encode(value: Any) -> bytes:
    """JSON that is valid UTF-8, whatever its strings hold."""
    try:
        return _encoder.encode(value)
    except UnicodeEncodeError:
        return well_formed(
            json.dumps(msgspec.to_builtins(value, enc_hook=_dumped), ensure_ascii=False, separators=(",", ":"))
        ).encode()


def text_or_json(value: Any) -> str:
    return value if isinstance(value, str) else encode(value).decode()


def encode_event(event: Event) -> bytes:
    """The event as one line of JSON: the bytes that the log holds."""
    if event.type == "child" and event.event.type == "unknown":
        return encode(msgspec.structs.replace(event, event=msgspec.Raw(event.event.raw)))
    return event.raw if event.type == "unknown" else encode(event)


def decode_event(data: bytes) -> Event:
    """The event in one line of the log. One from a later version is an UnknownEvent."""
    try:
        return _decoder.decode(data)
    except msgspec.ValidationError:
        head = msgspec.json.decode(data, type=_Envelope)
        if head.type == "child":
            inner = decode_event(bytes(head.event))
            return msgspec.convert(msgspec.json.decode(data) | {"event": inner}, ChildEvent)
        if head.type in _KNOWN:
            raise
        return UnknownEvent(data, seq=head.seq, session_id=head.session_id, run_id=head.run_id, ts=head.ts)
