// Runs one verb of the binary with --json, and reads its answer.
'use strict';

const { spawn, spawnSync } = require('node:child_process');
const { findBinary } = require('./binary.js');
const { FencepostError, messageOf } = require('./errors.js');

/**
 * @typedef {object} Request
 * @property {string} verb
 * @property {Record<string, string | undefined>} flags
 * @property {number} [token]
 *
 * @typedef {object} Answer
 * @property {boolean} refused The exit status was 3, and not 0.
 * @property {Record<string, unknown>} json
 * @property {string} reason Why it was refused.
 *
 * @typedef {{ status: number | null, signal: string | null, stdout: string, stderr: string }} Exit
 */

const exitRefused = 3;

/**
 * Each value is joined to its flag, and the token follows "--", so that no text is taken for a flag.
 * @param {Request} request
 */
function argumentsOf(request) {
  const args = [request.verb, '--json'];
  for (const [name, value] of Object.entries(request.flags)) {
    if (value === undefined) continue;
    if (typeof value !== 'string') throw new FencepostError('invalid-input', `the ${name} is not a string`);
    // An argument ends at a NUL, and UTF-8 would make every lone surrogate the same character.
    if (/[\0\p{Surrogate}]/u.test(value)) throw new FencepostError('invalid-input', `the ${name} has a NUL or a lone surrogate in it`);
    args.push(`--${name}=${value}`);
  }
  if (!('token' in request)) return args;
  if (!Number.isSafeInteger(request.token)) {
    throw new FencepostError('invalid-input', `the token is the ${typeof request.token} ${String(request.token)}, and not a whole number below 2^53`);
  }
  return [...args, '--', String(request.token)];
}

/**
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
const isObject = (value) => typeof value === 'object' && value !== null;

/**
 * Only a success or a refusal is an answer. Anything else is thrown.
 * @param {string} verb
 * @param {Exit} exit
 * @returns {Answer}
 */
function answerOf(verb, { status, signal, stdout, stderr }) {
  /** @type {unknown} */
  let json;
  try {
    json = JSON.parse(stdout);
  } catch {
    // reported below, with what is known of the cause
  }
  if (isObject(json)) {
    const error = isObject(json.error) ? json.error : undefined;
    if (status === exitRefused) return { refused: true, json, reason: String(error?.message ?? json.reason) };
    if (error) throw new FencepostError(String(error.code), String(error.message));
    if (status === 0) {
      if (stderr) process.emitWarning(stderr.trim(), 'FencepostWarning');
      return { refused: false, json, reason: '' };
    }
  }
  const end = signal ? `was ended by ${signal}` : `exited with ${String(status)}`;
  throw new FencepostError('no-answer', `fencepost ${verb} ${end}, and gave no answer\n${stderr}`.trim());
}

/**
 * @param {string} verb
 * @param {unknown} cause
 */
const notStarted = (verb, cause) => new FencepostError('no-answer', `cannot run fencepost ${verb}: ${messageOf(cause)}`, { cause });

/**
 * @param {Request} request
 * @param {Uint8Array} [input]
 */
function call(request, input) {
  const exit = spawnSync(findBinary('fencepost'), argumentsOf(request), {
    ...(input && { input }),
    encoding: 'utf8',
    maxBuffer: Infinity,
    windowsHide: true,
  });
  // A binary that refuses a write does not read the input. That breaks the pipe, but the answer stands.
  if (exit.error && exit.status === null && exit.signal === null) throw notStarted(request.verb, exit.error);
  return answerOf(request.verb, exit);
}

/**
 * An abort asks the binary to end, and waits for it. It may still answer.
 * @param {Request} request
 * @param {AbortSignal | undefined} abort
 */
async function callAsync(request, abort) {
  const [binary, args] = [findBinary('fencepost'), argumentsOf(request)];
  /** @type {Promise<Exit>} */
  const exit = new Promise((resolve, reject) => {
    const child = spawn(binary, args, { stdio: ['ignore', 'pipe', 'pipe'], windowsHide: true }).on('error', reject);
    const output = { stdout: '', stderr: '' };
    child.stdout.setEncoding('utf8').on('data', (text) => (output.stdout += String(text)));
    child.stderr.setEncoding('utf8').on('data', (text) => (output.stderr += String(text)));
    const stop = () => child.kill();
    abort?.addEventListener('abort', stop);
    child.on('close', (status, signal) => {
      abort?.removeEventListener('abort', stop);
      resolve({ status, signal, ...output });
    });
  });
  return answerOf(request.verb, await exit.catch((/** @type {unknown} */ cause) => Promise.reject(notStarted(request.verb, cause))));
}

module.exports = { call, callAsync };
