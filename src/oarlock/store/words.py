"""Each database's full-text index. Both go by English stems, and ignore case and accents."""

import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from oarlock.store.database import Connection, Dialect

#: PostgreSQL's index of a text has 1 MB at most, and takes up to four times its size.
MAX_INDEXED_BYTES = 250_000


class Index(NamedTuple):
    add: Callable[[Connection, int, str], object]
    #: For any of these phrases: the SQL that matches `w.words`, that which ranks it, and the one value of both.
    find: Callable[[list[str]], tuple[str, str, str]]


def _tokens(text: str) -> list[str]:
    """As SQLite splits it. PostgreSQL would take a path or a URL for one word."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.lower()))
    return re.findall(r"[^\W_]{1,200}", unicodedata.normalize("NFC", bare))


def _add_to_postgres(db: Connection, id: int, text: str) -> None:
    words = " ".join(tokens := _tokens(text)).encode()
    if len(words) > MAX_INDEXED_BYTES:
        words = " ".join(dict.fromkeys(tokens)).encode()[:MAX_INDEXED_BYTES]
    db.execute("INSERT INTO memory_words VALUES (?, to_tsvector('words', ?))", (id, words.decode(errors="ignore")))


# Each phrase is quoted, so that none is taken for an operator.
INDEXES: dict[Dialect, Index] = {
    "sqlite": Index(
        lambda db, id, text: db.execute("INSERT INTO memory_words (rowid, words) VALUES (?, ?)", (id, text)),
        lambda phrases: ("WHERE w.words MATCH ?", "rank", " OR ".join(f'"{phrase}"' for phrase in phrases)),
    ),
    "postgres": Index(
        _add_to_postgres,
        lambda phrases: (
            ", websearch_to_tsquery('words', ?) q WHERE w.words @@ q",
            "ts_rank(w.words, q, 1) DESC, m.id",
            " or ".join(f'"{" ".join(words)}"' for words in map(_tokens, phrases) if words),
        ),
    ),
}
