// Times the npm package, whose directory is the argument, and its peer proper-lockfile.
// Each line of stdin asks for n of an operation; the answer lists their nanoseconds.
const { spawnSync } = require("node:child_process");
const { randomBytes } = require("node:crypto");
const assert = require("node:assert");
const readline = require("node:readline");
const lockfile = require("proper-lockfile");
const { createStore, acquire, check, release, write } = require(process.argv[2]);

const store = createStore();
const file = { kind: "file", target: "written" };
const { token } = acquire(store, file, { ttlMs: 3_600_000 });

const operations = {
  lockfile: () => lockfile.lockSync("store")(),
  spawn: () => spawnSync("true"),
  acquire: () => release(store, acquire(store, { kind: "lock", target: "npm" })),
  check: () => assert(check(store, file, token)),
  write: (content) => write(store, file, token, content),
};

readline.createInterface({ input: process.stdin }).on("line", (line) => {
  const { op, n, bytes } = JSON.parse(line);
  const content = randomBytes(bytes);
  const times = [];
  while (times.length < n) {
    const start = process.hrtime.bigint();
    operations[op](content);
    times.push(Number(process.hrtime.bigint() - start));
  }
  console.log(JSON.stringify(times));
});
