import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import fs from 'node:fs';
import { createRequire } from 'node:module';
import path from 'node:path';
import { test } from 'node:test';
import * as library from '@fencepost/fencepost';
import { acquire, acquireAsync, check, createStore, LeaseHeldError, release, renew, write } from '@fencepost/fencepost';
import { binary, db, installCopy, installed, sandbox, startNode, until } from './helpers.mjs';

const long = { ttlMs: 600_000 };
const invalid = { code: 'invalid-input' };
/** @param {string} target */
const file = (target) => /** @type {const} */ ({ kind: 'file', target });
/** @param {unknown} value A value that the types forbid, but that JavaScript can pass. */
const untyped = (value) => /** @type {never} */ (value);

test('import and require give the same functions and classes', () => {
  /** @type {unknown} */
  const required = createRequire(import.meta.url)('@fencepost/fencepost');
  const entries = Object.entries(/** @type {typeof library} */ (required));
  assert.equal(entries.length, 9);
  for (const [name, value] of entries) assert.equal(Reflect.get(library, name), value, name);
});

test('a lease outlasts the call, excludes others, and ends with release', (t) => {
  const { store, status } = sandbox(t);
  const lease = acquire(store, db, { ...long, owner: 'first', why: 'an index' });
  assert.deepEqual([lease.owner, lease.label, lease.ttlMs], ['first', 'db', 600_000]);
  assert.deepEqual(status().map((row) => [row.token, row.ttlMs]), [[lease.token, 600_000]]);
  assert.equal(execFileSync(binary, ['check', '--store', store.root, String(lease.token)], { encoding: 'utf8' }), 'current\n');
  assert.equal(check(store, db, lease.token), true);
  assert.equal(check(store, { kind: 'lock', target: 'other' }, lease.token), false);
  assert.throws(() => acquire(store, db, { waitMs: 0 }), LeaseHeldError);
  assert.throws(() => acquire(store, db, { waitMs: 20 }), { name: 'LeaseHeldError', code: 'held', heldBy: 'first', message: /an index/ });

  const before = lease.expiresAtMs;
  assert.deepEqual(renew(store, lease), { status: 'renewed', token: lease.token, expiresAtMs: lease.expiresAtMs });
  assert.ok(lease.expiresAtMs > before);
  release(store, lease);
  assert.equal(check(store, db, lease.token), false);
});

test('a holder that has been replaced can do nothing', (t) => {
  const { dir, store } = sandbox(t);
  const old = acquire(store, file('a'), { ttlMs: 10 });
  const next = acquire(store, file('a'), long);
  assert.ok(next.token > old.token);
  assert.equal(check(store, file('a'), old.token), false);
  assert.equal(renew(store, old).status, 'lost');
  assert.throws(() => write(store, file('a'), old.token, 'late'), { code: 'stale' });
  assert.equal(fs.existsSync(path.join(dir, 'a')), false);
  release(store, old);
  assert.equal(check(store, file('a'), next.token), true);
});

test('text stays text', (t) => {
  const { store, status } = sandbox(t);
  for (const text of ['--shared', '--', '-h', 'a=b,c', `"$(x)" 'y' %z% \\`, 'é 鍵 🔑']) {
    const lease = acquire(store, { kind: 'lock', target: text }, { ...long, owner: text, why: `${text}\nmore` });
    assert.deepEqual(status().map((row) => [row.label, row.owner, row.why]), [[text, text, `${text}\nmore`]]);
    release(store, lease);
  }
});

test('bad input is refused, and claims nothing', (t) => {
  const { store, status } = sandbox(t);
  for (const target of ['a\0b', '\ud800', '', untyped(7), untyped(undefined)]) assert.throws(() => acquire(store, { kind: 'lock', target }), invalid);
  assert.throws(() => acquire(store, { kind: untyped('store'), target: 'a' }), invalid);
  assert.throws(() => acquire(untyped(store.root), db), invalid);
  assert.throws(() => acquire(store, db, untyped({ ttl: 60_000 })), { ...invalid, message: /no option ttl/ });
  for (const ttlMs of [0, -1, NaN, Infinity]) assert.throws(() => acquire(store, db, { ttlMs }), { name: 'FencepostError', message: /ttl/i });
  for (const token of [2 ** 53, 1.5, untyped(undefined), untyped('--help')]) assert.throws(() => check(store, db, token), invalid);
  assert.throws(() => createStore(''), { code: 'usage' });
  assert.deepEqual(status(), []);
});

test('a store keeps its place, and with no root is the one that the command uses', (t) => {
  const { dir } = sandbox(t);
  execFileSync('git', ['init', '-q', dir]);
  const start = process.cwd();
  process.chdir(dir);
  const [named, found] = [createStore('.fencepost'), createStore()];
  process.chdir(start);
  assert.equal(named.root, path.join(dir, '.fencepost'));
  const { token } = acquire(found, file('a'), long);
  assert.equal(execFileSync(binary, ['check', '--file', 'a', String(token)], { cwd: dir, encoding: 'utf8' }), 'current\n');
});

test('write keeps every byte', (t) => {
  const { dir, store } = sandbox(t);
  const { token } = acquire(store, file('out'), long);
  const view = new Uint8Array([9, 0, 255, 13, 10, 9]).subarray(1, 5);
  for (const content of ['\ufeffé\r\n\0', view, randomBytes(40 << 20), '']) {
    const bytes = Buffer.from(content);
    const written = write(store, file('out/-a b\nc'), token, content);
    assert.deepEqual(written, { path: path.join(dir, 'out/-a b\nc'), bytes: bytes.length, sha256: createHash('sha256').update(bytes).digest('hex') });
    assert.ok(fs.readFileSync(written.path).equals(bytes));
  }
});

test('a write that is refused changes nothing', (t) => {
  const { dir, store } = sandbox(t);
  const { token } = acquire(store, file('a'), long);
  const { sha256 } = write(store, file('a'), token, 'one', { ifSha256: 'none' });
  write(store, file('a'), token, 'two', { ifSha256: sha256 });
  assert.throws(() => write(store, file('a'), token, 'three', { ifSha256: sha256 }), { code: 'changed' });
  assert.throws(() => write(store, file('a'), token, 'three', untyped({ ifSHA256: sha256 })), invalid);
  assert.throws(() => write(store, file('a'), token, untyped({})), invalid);
  assert.throws(() => write(store, file('b'), token, 'three'), { code: 'stale' });
  assert.throws(() => write(store, file('b'), token, new Uint8Array(8 << 20)), { code: 'stale' }, 'more than a pipe holds');
  assert.equal(fs.readFileSync(path.join(dir, 'a'), 'utf8'), 'two');
});

test('content that is cut short on its way, as by the death of Node, changes nothing', (t) => {
  const { dir, store } = sandbox(t);
  const { token } = acquire(store, file('a'), long);
  const copy = installCopy(dir, `head -c 2 | '${binary}' "$@"`);
  assert.throws(() => copy.library.write(store, file('a'), token, 'whole'), { ...invalid, message: /after 2 of the 5 bytes/ });
  assert.equal(fs.existsSync(path.join(dir, 'a')), false);
});

test('a store that cannot be read is an error, and never an outcome', (t) => {
  const { store } = sandbox(t);
  const lease = acquire(store, file('a'), long);
  fs.rmSync(store.root, { recursive: true });
  fs.symlinkSync(store.root, store.root);
  for (const act of [
    () => acquire(store, db),
    () => check(store, file('a'), lease.token),
    () => renew(store, lease),
    () => write(store, file('a'), lease.token, 'x'),
    () => release(store, lease),
  ]) {
    assert.throws(act, { name: 'FencepostError', message: /links/ });
  }
});

test('a binary that dies or makes no sense gives no outcome', async (t) => {
  const { dir, store } = sandbox(t);
  const scripts = ['kill -9 $$', 'exit 0', 'exit 3', `echo '{"authorized":true}'; exit 2`, `echo '{"authorized":tr'`];
  for (const [i, script] of scripts.entries()) {
    const copy = installCopy(path.join(dir, String(i)), script);
    assert.throws(() => copy.library.check(store, db, 1), { code: 'no-answer' }, script);
    await assert.rejects(copy.library.acquireAsync(store, db), { code: 'no-answer' }, script);
  }
});

test('acquireAsync waits its turn', async (t) => {
  const { store, status } = sandbox(t);
  const first = acquire(store, db, long);
  await assert.rejects(acquireAsync(store, db, { waitMs: 0 }), LeaseHeldError);
  const waiting = acquireAsync(store, db, { ...long, waitMs: Infinity });
  await until(() => status()[0]?.waiters.length === 1);
  release(store, first);
  assert.equal(check(store, db, (await waiting).token), true);
});

test('an abort leaves the queue', async (t) => {
  const { store, status } = sandbox(t);
  acquire(store, db, long);
  const abort = new AbortController();
  const waiting = acquireAsync(store, db, { waitMs: Infinity, signal: abort.signal });
  await until(() => status()[0]?.waiters.length === 1);
  abort.abort(new Error('enough'));
  await assert.rejects(waiting, /enough/);
  assert.deepEqual(status()[0]?.waiters, []);
  await assert.rejects(acquireAsync(store, db, { waitMs: Infinity, signal: abort.signal }), /enough/);
});

test('an abort that comes after the grant gives it back', async (t) => {
  const { store, status } = sandbox(t);
  const abort = new AbortController();
  const waiting = acquireAsync(store, db, { ...long, signal: abort.signal });
  while (status().length === 0); // This blocks the thread, so the answer is not read.
  abort.abort();
  await assert.rejects(waiting, { name: 'AbortError' });
  assert.deepEqual(status(), []);
});

test('a program that is killed while it waits leaves no claim', async (t) => {
  const { store, status } = sandbox(t);
  const first = acquire(store, db, long);
  const args = JSON.stringify([store, db, { ...long, waitMs: 600_000 }]);
  const waiter = startNode(t, ['-e', `require(${JSON.stringify(installed)}).acquire(...${args})`]);
  await until(() => status()[0]?.waiters.length === 1);
  process.kill(waiter.pid, 'SIGKILL');
  await waiter.ended;
  release(store, first);
  assert.equal(check(store, db, acquire(store, db, { ...long, waitMs: 60_000 }).token), true);
});
