"""A session as a file: a header line, its events as the log holds them, and its blobs, all as JSON lines."""

import base64
import hashlib
import io
import time
from typing import Literal

import msgspec
from msgspec import Struct

from oarlock.protocol.codec import decode_event, encode, encode_event
from oarlock.protocol.errors import ConfigError
from oarlock.protocol.events import Event, Imported
from oarlock.protocol.fold import Transcript
from oarlock.runtime.endings import ending, result_of
from oarlock.store.log import stamped
from oarlock.store.whole import Whole

VERSION = 1
MAX_BYTES = 2_000_000_000


class _Header(Struct):
    format: Literal["oarlock-session"]
    version: int
    session_id: str = ""
    events: int = 0
    blobs: int = 0


class _Blob(Struct):
    blob: str
    data: bytes


def exported(log: Whole) -> bytes:
    header = _Header("oarlock-session", VERSION, log.root_id, len(log.events), len(log.blobs))
    blobs = [b'{"blob":"%s","data":"%s"}' % (d.encode(), base64.b64encode(b)) for d, b in sorted(log.blobs.items())]
    return b"\n".join([encode(header), *log.events, *blobs, b""])


def parsed(data: bytes, name: str) -> tuple[Whole, Transcript]:
    """Raises ConfigError unless it is whole, and about its own session alone."""
    if len(data) > MAX_BYTES:
        raise ConfigError(f"Cannot import {name}: it is over the limit of {MAX_BYTES:,} bytes.")
    number, events, blobs, log, owned = 0, list[bytes](), dict[str, bytes](), Transcript(), set[tuple[str, str]]()
    header = None
    try:
        for number, line in enumerate(io.StringIO(data.decode("utf-8-sig"), newline=None), 1):  # noqa: B007
            if not (raw := line.strip().encode()):
                continue
            if header is None:
                header = _header(raw)
            elif len(events) < header.events:
                event = decode_event(raw)
                if event.seq != len(events) + 1 or event.session_id != header.session_id:
                    raise ValueError(f"event {len(events) + 1} of session {header.session_id} belongs here")
                _check_own(event, owned)
                log.apply(event)
                events.append(raw)
            else:
                blob = msgspec.json.decode(raw, type=_Blob)
                if hashlib.sha256(blob.data).hexdigest() != blob.blob:
                    raise ValueError("the file's content does not match its digest")
                blobs[blob.blob] = blob.data
    except UnicodeDecodeError:
        raise ConfigError(f"Cannot import {name}: it is not UTF-8. Export it again, straight to a file.") from None
    except (ValueError, LookupError, RecursionError) as error:
        raise ConfigError(f"Cannot import {name}: line {number} is damaged or cut short ({error}).") from None
    if header is None or (len(events), len(blobs)) != (header.events, header.blobs) or log.setup is None:
        raise ConfigError(f"Cannot import {name}: it is cut short, after {len(events)} events and {len(blobs)} files.")
    return Whole(header.session_id, events, blobs), log


def _header(line: bytes) -> _Header:
    try:
        header = msgspec.json.decode(line, type=_Header)
    except ValueError:
        raise ValueError('an export begins with {"format":"oarlock-session"') from None
    if header.version > VERSION:
        raise ConfigError(
            f"That export has format {header.version}, and this Oarlock knows {VERSION}. Upgrade Oarlock."
        )
    return header


def _check_own(event: Event, owned: set[tuple[str, str]]) -> None:
    """Otherwise a file could end another session's run, or answer its request."""
    inner = event.event if event.type == "child" else event
    if inner.type == "run_started":
        owned.add((inner.session_id, inner.run_id))
    elif event.type == "request_opened":
        owned.add(("request", event.request.id))
    named = [(part.session_id, part.run_id) for part in (event, inner) if event.run_id or inner.type == "result"]
    named += [("request", event.request_id)] if event.type == "request_closed" else []
    if not owned.issuperset(named):
        raise ValueError("it refers to a run or a request that the file does not have")


def as_imported(whole: Whole, log: Transcript, trusted: bool) -> Whole:
    """A run from a file that is not trusted must not reach the inbox or the timers."""
    more = ending(log, result_of(log, "cancelled")) if log.run.unfinished and not trusted else []
    more.append(Imported(trusted, session_id=whole.root_id))
    now = round(time.time(), 3)
    added = (encode_event(stamped(event, seq, now)) for seq, event in enumerate(more, len(whole.events) + 1))
    return whole._replace(events=[*whole.events, *added])
