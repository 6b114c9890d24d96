// The tests run in a project that has installed the tarballs: see scripts/verify-npm.sh.
import assert from 'node:assert/strict';
import { spawn, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { createRequire } from 'node:module';
import os from 'node:os';
import path from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { createStore } from '@fencepost/fencepost';

/** @import { TestContext } from 'node:test' */

export const installed = path.dirname(createRequire(import.meta.url).resolve('@fencepost/fencepost/package.json'));
export const platformPackage = `${installed}-${process.platform}-${process.arch}`;
export const binary = path.join(platformPackage, 'bin', 'fencepost');
export const db = /** @type {const} */ ({ kind: 'lock', target: 'db' });

/**
 * Makes a directory with a store in it, which go when the test ends.
 * @param {TestContext} t
 */
export function sandbox(t) {
  const dir = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), 'fencepost-test-')));
  t.after(() => fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));
  const store = createStore(path.join(dir, 'store'), { cwd: dir });

  /** Returns what the binary itself says is held. */
  function status() {
    /** @type {unknown} */
    const rows = JSON.parse(spawnSync(binary, ['status', '--json', '--store', store.root], { encoding: 'utf8' }).stdout);
    return /** @type {{ label: string, token: number, owner: string, why: string, ttlMs: number, waiters: string[] }[]} */ (rows);
  }
  return { dir, store, status };
}

/** @param {() => boolean} condition */
export async function until(condition) {
  for (const deadline = Date.now() + 60_000; !condition(); ) {
    assert.ok(Date.now() < deadline, `never true: ${String(condition)}`);
    await setTimeout(10);
  }
}

/**
 * Starts Node in a process group of its own, which is killed when the test ends.
 * @param {TestContext} t
 * @param {string[]} args
 */
export function startNode(t, args) {
  const child = spawn(process.execPath, args, { detached: true, stdio: ['pipe', 'pipe', 'inherit'] });
  const pid = child.pid ?? assert.fail('Node did not start');
  const started = { pid, stdin: child.stdin, output: '', closed: false };
  child.stdout.setEncoding('utf8').on('data', (text) => (started.output += String(text)));
  child.on('close', () => (started.closed = true));
  t.after(() => {
    if (!started.closed) process.kill(-pid, 'SIGKILL');
  });
  /** @type {Promise<number | string | null>} */
  const ended = new Promise((resolve) => child.on('close', (status, signal) => resolve(signal ?? status)));
  return Object.assign(started, { ended });
}

/**
 * Installs a copy of the package in a directory. With a script, that stands in for the binary.
 * @param {string} dir
 * @param {string} [script]
 */
export function installCopy(dir, script) {
  const scope = path.join(dir, 'node_modules', '@fencepost');
  const main = path.join(scope, 'fencepost');
  const platform = path.join(scope, path.basename(platformPackage));
  fs.cpSync(installed, main, { recursive: true });
  if (script !== undefined) {
    fs.mkdirSync(path.join(platform, 'bin'), { recursive: true });
    fs.copyFileSync(path.join(platformPackage, 'package.json'), path.join(platform, 'package.json'));
    fs.writeFileSync(path.join(platform, 'bin', 'fencepost'), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  }
  /** @type {unknown} */
  const library = createRequire(import.meta.url)(main);
  return { platform, launcher: path.join(main, 'bin', 'fencepost.js'), library: /** @type {typeof import('@fencepost/fencepost')} */ (library) };
}
