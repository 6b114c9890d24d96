// The library, which api.d.ts describes. Each function is one verb of the binary, where all the rules are.
'use strict';

const path = require('node:path');
const { types } = require('node:util');
const { call, callAsync } = require('./call.js');
const { FencepostError, LeaseHeldError } = require('./errors.js');

/** @import * as api from '../api.js' */
/** @import { Answer } from './call.js' */

/**
 * A misspelt option would otherwise give a shorter lease, or a write with no condition.
 * @param {unknown} options
 * @param {string[]} known
 */
function checkOptions(options, known) {
  if (typeof options !== 'object' || options === null) throw new FencepostError('invalid-input', 'the options are not an object');
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown !== undefined) throw new FencepostError('invalid-input', `there is no option ${unknown} here, only ${known.join(', ')}`);
}

/**
 * A store that was found is found again, so that the binary also minds the project's former stores.
 * @param {Partial<api.Store> | undefined} store
 */
function storeFlags(store) {
  if (!store?.root || !store.cwd) throw new FencepostError('invalid-input', 'the store is not one from createStore');
  return { store: store.named ? store.root : undefined, cwd: store.cwd };
}

/** @param {Partial<api.Resource> | undefined} resource */
function resourceFlags(resource) {
  if ((resource?.kind !== 'lock' && resource?.kind !== 'file') || resource.target === undefined) {
    throw new FencepostError('invalid-input', "the resource is not { kind: 'lock' or 'file', target }");
  }
  return { [resource.kind]: resource.target };
}

/** @param {number} ms */
const duration = (ms) => (ms === Infinity ? 'forever' : `${ms}ms`);

/** @type {typeof api.createStore} */
function createStore(root, options = {}) {
  checkOptions(options, ['cwd']);
  const cwd = path.resolve(options.cwd ?? '.');
  const named = root !== undefined;
  const { refused, json, reason } = call({ verb: 'store', flags: named ? { store: root } : { cwd } });
  if (refused) throw new FencepostError('held', reason);
  return { root: String(json.path), cwd, named };
}

/**
 * Returns the request for a claim, and the function that reads its answer.
 * @param {api.Store} store
 * @param {api.Resource} resource
 * @param {api.AcquireOptions} options
 */
function claimOf(store, resource, options) {
  const { ttlMs = 30_000, waitMs = 5_000, why } = options;
  const owner = options.owner || process.env.FENCEPOST_OWNER || 'agent';
  const flags = { ...storeFlags(store), ...resourceFlags(resource), ttl: duration(ttlMs), wait: duration(waitMs), owner, why };
  const label = resource.target;
  const resourceKey = `${resource.kind}:${label}`;

  /** @type {(answer: Answer) => api.Lease} */
  const leaseOf = ({ refused, json, reason }) => {
    if (refused) throw new LeaseHeldError((typeof json.heldBy === 'string' && json.heldBy) || null, resourceKey, reason);
    return { token: Number(json.token), owner, holderId: String(json.holderId), label, resourceKey, ttlMs, expiresAtMs: Number(json.expiresAtMs) };
  };
  return { request: { verb: 'claim', flags }, leaseOf };
}

const claimOptions = ['ttlMs', 'waitMs', 'owner', 'why'];

/** @type {typeof api.acquire} */
function acquire(store, resource, options = {}) {
  checkOptions(options, claimOptions);
  const { request, leaseOf } = claimOf(store, resource, options);
  return leaseOf(call(request));
}

/** @type {typeof api.acquireAsync} */
async function acquireAsync(store, resource, options = {}) {
  checkOptions(options, [...claimOptions, 'signal']);
  const { request, leaseOf } = claimOf(store, resource, options);
  const { signal } = options;
  signal?.throwIfAborted();
  let lease;
  try {
    lease = leaseOf(await callAsync(request, signal));
  } catch (error) {
    signal?.throwIfAborted();
    throw error;
  }
  if (signal?.aborted) release(store, lease); // The grant came first.
  signal?.throwIfAborted();
  return lease;
}

/** @type {typeof api.check} */
function check(store, resource, token) {
  return call({ verb: 'check', flags: { ...storeFlags(store), ...resourceFlags(resource) }, token }).json.authorized === true;
}

/** @type {typeof api.renew} */
function renew(store, lease) {
  const { refused, json, reason } = call({ verb: 'renew', flags: storeFlags(store), token: lease.token });
  if (refused) return { status: 'lost', reason };
  lease.expiresAtMs = Number(json.expiresAtMs);
  return { status: 'renewed', token: lease.token, expiresAtMs: lease.expiresAtMs };
}

/** @type {typeof api.write} */
function write(store, file, token, content, options = {}) {
  checkOptions(options, ['ifSha256']);
  const flags = { ...storeFlags(store), ...resourceFlags(file), 'if-sha256': options.ifSha256 };
  if (file.kind !== 'file') throw new FencepostError('invalid-input', 'only a file can be written, and this is a lock');
  const bytes = typeof content === 'string' ? Buffer.from(content) : content;
  if (!types.isUint8Array(bytes)) throw new FencepostError('invalid-input', 'the content is neither a string nor a Uint8Array');
  // Without the size, the binary would take a part for the whole if this process died while it filled the pipe.
  const { refused, json, reason } = call({ verb: 'write', flags: { ...flags, size: String(bytes.length) }, token }, bytes);
  if (refused) throw new FencepostError(json.changed ? 'changed' : 'stale', reason);
  return { path: String(json.path), bytes: Number(json.bytes), sha256: String(json.sha256) };
}

/** @type {typeof api.release} */
function release(store, lease) {
  call({ verb: 'release', flags: storeFlags(store), token: lease.token });
}

// Node finds the names for `import` by reading this statement, so it must stay a plain list.
module.exports = { createStore, acquire, acquireAsync, check, renew, write, release, FencepostError, LeaseHeldError };
