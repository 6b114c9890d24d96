"""Times the fence's statements and checks on C SQLite.

Arguments: a private directory, and the identity of a fence that someone holds.
Each line of stdin asks for n of an operation; the answer lists their nanoseconds.
"""

import json
import os
import sqlite3
import stat
import sys
import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple
from urllib.parse import quote

APPLICATION_ID = 0x53464631
Row = tuple[str, str, int, str, str]


class Fence(NamedTuple):
    path: str
    row: Row
    dev: int
    ino: int


def require(ok: bool) -> None:
    if not ok:
        raise RuntimeError("a check failed")


def connect(path: str, mode: str) -> sqlite3.Connection:
    return sqlite3.connect(f"file:{quote(path)}?mode={mode}", uri=True, timeout=0, isolation_level=None)


def sync(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    os.fsync(fd)
    os.close(fd)


def check_directory(path: str) -> None:
    info = os.lstat(path)
    require(os.path.realpath(path) == path and info.st_uid == os.geteuid() and not info.st_mode & 0o022)


def check_pin(fence: Fence) -> None:
    check_directory(os.path.dirname(fence.path))
    info = os.lstat(fence.path)
    require(stat.S_ISREG(info.st_mode) and info.st_nlink == 1 and info.st_uid == os.geteuid())
    require((info.st_dev, info.st_ino) == (fence.dev, fence.ino))


def check_open(db: sqlite3.Connection, fence: Fence) -> None:
    for query, want in (
        ("SELECT sql FROM sqlite_schema", SCHEMA),
        ("PRAGMA journal_mode", [("delete",)]),
        ("PRAGMA application_id", [(APPLICATION_ID,)]),
        ("PRAGMA user_version", [(1,)]),
        ("PRAGMA quick_check", [("ok",)]),
        ("SELECT * FROM fence", [(*fence.row, "open")]),
    ):
        require(db.execute(query).fetchall() == want)


def create() -> Fence:
    check_directory(DIRECTORY)
    nonce = os.urandom(16).hex()
    path, draft = f"{DIRECTORY}/{nonce}", f"{DIRECTORY}/{nonce}.tmp"
    row = (*HELD.row[:4], nonce)
    with closing(connect(draft, "rwc")) as db:
        db.executescript(
            "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; BEGIN;"
            f"PRAGMA application_id={APPLICATION_ID}; PRAGMA user_version=1; {SCHEMA[0][0]}"
        )
        db.execute("INSERT INTO fence VALUES (?, ?, ?, ?, ?, 'open')", row)
        for (trigger,) in SCHEMA[1:]:
            db.execute(trigger)
        db.execute("COMMIT")
    sync(draft)
    os.link(draft, path)
    os.unlink(draft)
    sync(DIRECTORY)
    info = os.lstat(path)
    return Fence(path, row, info.st_dev, info.st_ino)


def hold(fence: Fence) -> None:
    check_pin(fence)
    with closing(connect(fence.path, "ro")) as db:
        db.execute("BEGIN")
        check_open(db, fence)
        check_pin(fence)
        db.execute("ROLLBACK")


def try_fence(fence: Fence) -> bool:
    check_pin(fence)
    with closing(connect(fence.path, "rw")) as db:
        try:
            db.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            require("locked" in str(error))
            return False
        check_open(db, fence)
        check_pin(fence)
        db.execute("UPDATE fence SET state = 'fenced'")
        db.execute("COMMIT")
    check_pin(fence)
    return True


def fence_durably(fence: Fence) -> None:
    require(try_fence(fence))
    sync(DIRECTORY)


def timed(prepare: Callable[[], Fence], operation: Callable[[Fence], object]) -> int:
    fence = prepare()
    start = time.perf_counter_ns()
    operation(fence)
    return time.perf_counter_ns() - start


DIRECTORY = sys.argv[1]
given = json.loads(sys.argv[2])
HELD = Fence(
    given["path"],
    (given["protocol"], given["runId"], given["epoch"], given["worker"], given["nonce"]),
    int(given["dev"]),
    int(given["ino"]),
)
with closing(connect(HELD.path, "ro")) as sample:
    SCHEMA = sample.execute("SELECT sql FROM sqlite_schema").fetchall()
OPEN = create()

OPERATIONS = {
    "create": (lambda: OPEN, lambda _: create()),
    "hold": (lambda: OPEN, hold),
    "fence": (create, lambda fence: require(try_fence(fence))),
    "durable": (create, fence_durably),
    "held": (lambda: HELD, lambda fence: require(not try_fence(fence))),
}

for line in sys.stdin:
    request = json.loads(line)
    print(json.dumps([timed(*OPERATIONS[request["op"]]) for _ in range(request["n"])]), flush=True)
