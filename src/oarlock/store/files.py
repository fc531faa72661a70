"""Uploaded files. Their content is a blob, which sessions may share."""

from msgspec.structs import astuple

from oarlock.protocol.codec import well_formed
from oarlock.protocol.records import FileInfo
from oarlock.store.database import Connection
from oarlock.store.log import Store, put_blobs

_FILES = "SELECT id, name, media_type, size, created_at FROM files"


async def add(store: Store, info: FileInfo, digest: str, data: bytes) -> None:
    def work(db: Connection) -> None:
        db.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?)", (*astuple(info), digest))
        put_blobs(db, info.id, {digest: data})

    await store.db.run(work, writes=True)


async def get(store: Store, id: str) -> FileInfo:
    if row := await store.db.run(lambda db: db.execute(f"{_FILES} WHERE id = ?", (well_formed(str(id)),)).fetchone()):
        return FileInfo(*row)
    raise store.missing("file", id)


async def listed(store: Store, limit: int, after: FileInfo | None) -> list[FileInfo]:
    sql = f"{_FILES} WHERE (created_at, id) < (?, ?) ORDER BY created_at DESC, id DESC LIMIT ?"
    values = (after.created_at, after.id, limit) if after else (1e18, "", limit)
    return [FileInfo(*row) for row in await store.db.run(lambda db: db.execute(sql, values).fetchall())]


async def used_by(store: Store, user: str, digest: str | None = None) -> bytes:
    """A session's blob, or a file's one."""
    sql = "SELECT data FROM blob_uses JOIN blobs USING (digest) WHERE root_id = ? AND digest = coalesce(?, digest)"
    if row := await store.db.run(lambda db: db.execute(sql, (user, digest and well_formed(digest))).fetchone()):
        return bytes(row[0])
    raise store.missing("file", digest or user)


async def delete(store: Store, id: str) -> None:
    await store.db.run(lambda db: _drop(db, id), writes=True)


async def delete_older(store: Store, moment: float) -> None:
    def work(db: Connection) -> None:
        for (id,) in db.execute("SELECT id FROM files WHERE created_at < ?", (moment,)).fetchall():
            _drop(db, id)

    await store.db.run(work, writes=True)


def _drop(db: Connection, id: str) -> None:
    db.execute("DELETE FROM files WHERE id = ?", (id,))
    drop_blobs(db, id)


def drop_blobs(db: Connection, user: str) -> None:
    """Those that nothing else uses."""
    digests = db.execute("DELETE FROM blob_uses WHERE root_id = ? RETURNING digest", (user,)).fetchall()
    if digests:
        db.lock("blobs")
    unused = "digest = ? AND NOT EXISTS (SELECT 1 FROM blob_uses WHERE blob_uses.digest = blobs.digest)"
    db.executemany(f"DELETE FROM blobs WHERE {unused}", digests)
