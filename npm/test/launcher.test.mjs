// With Node 22.15 or later these test a launcher that replaces itself, and before that one that stays.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { acquire } from '@fencepost/fencepost';
import { db, installCopy, installed, platformPackage, sandbox, startNode, until } from './helpers.mjs';

const launcher = path.join(installed, 'bin', 'fencepost.js');

test('arguments, streams and the exit status pass through', (t) => {
  const { store } = sandbox(t);
  const input = randomBytes(500_000);
  const words = ['', '--help', 'a b\n"c" $d', '鍵'];
  const job = ['sh', '-c', 'cat; printf "[%s]" "$@" >&2; exit 42', 'sh', ...words];
  const ran = spawnSync(process.execPath, [launcher, 'run', '--store', store.root, '--lock', 'db', '--', ...job], { input });
  assert.equal(String(ran.stderr), words.map((word) => `[${word}]`).join(''));
  assert.ok(ran.stdout.equals(input));
  assert.equal(ran.status, 42);
});

test('a command has no signal blocked or ignored', { skip: process.platform !== 'linux' }, (t) => {
  const { store } = sandbox(t);
  const job = ['grep', '-E', '^Sig(Blk|Ign)', '/proc/self/status'];
  const ran = spawnSync(process.execPath, [launcher, 'run', '--store', store.root, '--lock', 'db', '--', ...job], { encoding: 'utf8' });
  // Only signals 1 to 31 count: the C library leaves 32 ignored in what make starts.
  assert.match(ran.stdout, /^SigBlk:\t0+\nSigIgn:\t\w{8}[08]0{7}\n$/);
});

test('a signal reaches the command, and the lease ends with it', async (t) => {
  const { store, status } = sandbox(t);
  for (const signal of ['TERM', 'INT', 'HUP', 'QUIT', 'USR1', 'USR2']) {
    const job = ['sh', '-c', `trap 'exit 7' ${signal}; echo ready; while :; do sleep 0.02; done`];
    const run = startNode(t, [launcher, 'run', '--store', store.root, '--lock', 'db', '--', ...job]);
    await until(() => run.output === 'ready\n');
    process.kill(run.pid, `SIG${signal}`);
    assert.equal(await run.ended, 7, signal);
    assert.deepEqual(status(), []);
  }
});

test('a signal to the whole group, as Ctrl-C is, arrives once', async (t) => {
  const { dir } = sandbox(t);
  const counter = `for (const s of ["SIGINT", "SIGHUP"]) process.on(s, () => console.log(s));
    process.on("SIGTERM", () => process.exit()); process.stdin.resume(); console.log("ready")`;
  const run = startNode(t, [installCopy(dir, `exec '${process.execPath}' -e '${counter}'`).launcher]);
  let expected = 'ready\n';
  await until(() => run.output === expected);
  for (let i = 0; i < 5; i++) {
    // The launcher is stopped until the first has arrived, so that a second could not merge with it.
    if (!process.execve) process.kill(run.pid, 'SIGSTOP');
    process.kill(-run.pid, 'SIGINT');
    await until(() => run.output.length > expected.length);
    process.kill(run.pid, 'SIGCONT');
    process.kill(run.pid, 'SIGHUP');
    await until(() => run.output.slice(expected.length).includes('SIGHUP'));
    expected += 'SIGINT\nSIGHUP\n';
  }
  process.kill(run.pid, 'SIGTERM');
  assert.equal(await run.ended, 0);
  assert.equal(run.output, expected);
});

test('a claim that is interrupted dies of the signal, and leaves the queue', async (t) => {
  const { store, status } = sandbox(t);
  acquire(store, db, { ttlMs: 600_000 });
  const claim = startNode(t, [launcher, 'claim', '--store', store.root, '--lock', 'db', '--wait', '10m']);
  await until(() => status()[0]?.waiters.length === 1);
  process.kill(claim.pid, 'SIGINT');
  assert.equal(await claim.ended, 'SIGINT');
  assert.deepEqual(status()[0]?.waiters, []);
});

test('the launcher dies of whatever signal the binary dies of', (t) => {
  const copy = installCopy(sandbox(t).dir, 'kill -$1 $$');
  // A script, unlike the binary, goes on ignoring the PIPE that Node ignores.
  for (const signal of ['KILL', 'USR1', 'TERM', ...(process.execve ? [] : ['PIPE'])]) {
    assert.equal(spawnSync(process.execPath, [copy.launcher, signal]).signal, `SIG${signal}`);
  }
});

test("the binary takes the launcher's place, or is told its pid", (t) => {
  const copy = installCopy(sandbox(t).dir, 'echo "$PPID ${FENCEPOST_LAUNCHER_PID-none}"');
  const { stdout, stderr, pid } = spawnSync(process.execPath, [copy.launcher], { encoding: 'utf8', env: {} });
  assert.equal(stdout + stderr, process.execve ? `${process.pid} none\n` : `${pid} ${pid}\n`);
});

test('the MCP server talks over stdio, and ends with its input', async (t) => {
  const { dir, store } = sandbox(t);
  const server = startNode(t, [path.join(installed, 'bin', 'fencepost-server.js'), '--root', dir, '--store', store.root]);
  const params = { protocolVersion: '2025-06-18', capabilities: {}, clientInfo: { name: 'test', version: '1' } };
  server.stdin.write(`${JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'initialize', params })}\n`);
  await until(() => server.output.includes('"serverInfo"'));
  server.stdin.end();
  assert.equal(await server.ended, 0);
});

test('a platform package that is missing, of another version or damaged is named', (t) => {
  const { dir } = sandbox(t);
  const missing = installCopy(path.join(dir, 'missing'));
  const other = installCopy(path.join(dir, 'other'), 'exit 0');
  fs.writeFileSync(path.join(other.platform, 'package.json'), '{"version":"9.9.9"}');
  const damaged = installCopy(path.join(dir, 'damaged'), 'exit 0');
  fs.chmodSync(path.join(damaged.platform, 'bin', 'fencepost'), 0o644);

  for (const [copy, cause] of new Map([[missing, '--omit=optional'], [other, '9.9.9'], [damaged, 'EACCES']])) {
    const message = new RegExp(`${path.basename(platformPackage)}.*${cause}`);
    assert.throws(() => copy.library.createStore(), { code: 'not-installed', message });
    const { status, stderr } = spawnSync(process.execPath, [copy.launcher, 'version'], { encoding: 'utf8' });
    assert.match(stderr, message);
    assert.equal(status, 1);
  }
});
