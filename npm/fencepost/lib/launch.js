// Runs a binary in this process's place, for the commands that npm puts on the PATH.
'use strict';

const { spawn } = require('node:child_process');
const { constants } = require('node:os');
const { findBinary } = require('./binary.js');
const { messageOf } = require('./errors.js');

/** @type {NodeJS.Signals[]} */
const forwarded = ['SIGHUP', 'SIGINT', 'SIGQUIT', 'SIGABRT', 'SIGUSR1', 'SIGUSR2', 'SIGALRM', 'SIGTERM'];
const windows = process.platform === 'win32';

/** @param {string} command */
function launch(command) {
  /** @param {unknown} error */
  const fail = (error) => {
    console.error(`${command}: ${messageOf(error)}`);
    process.exitCode = 1;
  };
  try {
    const binary = findBinary(command);
    const args = process.argv.slice(2);
    // Node has this from 22.15. It does not return.
    if (!windows) process.execve?.(binary, [binary, ...args], process.env);
    standIn(binary, args).catch(fail);
  } catch (error) {
    fail(error);
  }
}

/**
 * Runs the binary as a child, passes signals on to it, and ends as it ends.
 * @param {string} binary
 * @param {string[]} args
 */
async function standIn(binary, args) {
  /** @type {Witness | undefined} */
  let witness;
  /** Signals that a witness has died of, and that this process has yet to handle: two may come in either order. */
  const sentToGroup = /** @type {Set<string | null>} */ (new Set());
  let forwarding = Promise.resolve();
  if (windows) {
    // The console signals the child too, and `kill` could only terminate it.
    for (const signal of ['SIGINT', 'SIGBREAK']) process.on(signal, () => undefined);
  } else {
    for (const signal of forwarded) process.on(signal, () => void (forwarding = forwarding.then(() => forward(signal))));
  }
  // Hooks and the MCP server take their parent for the agent, unless it is this process.
  const env = { ...process.env, FENCEPOST_LAUNCHER_PID: String(process.pid) };
  const child = spawn(binary, args, { stdio: 'inherit', env });
  if (!windows) witness = startWitness();

  /** @param {NodeJS.Signals} signal */
  async function forward(signal) {
    const asked = witness;
    if (!asked) return;
    witness = startWitness();
    sentToGroup.add(await asked());
    if (!sentToGroup.delete(signal)) child.kill(signal);
  }

  try {
    await new Promise((resolve, reject) => child.on('exit', resolve).on('error', reject));
  } finally {
    const last = witness;
    witness = undefined;
    await last?.();
  }
  if (child.signalCode) dieOf(child.signalCode);
  else process.exitCode = child.exitCode ?? 1;
}

/** @typedef {() => Promise<NodeJS.Signals | null>} Witness Ends the witness, and gives the signal that had killed it. */

/**
 * Ctrl-C reaches the child by itself, and must not arrive twice, but `kill -INT` reaches only this process. Node does
 * not say which it was. So an idle process waits in the same group: if it has died of the signal, the child has it too.
 * @returns {Witness}
 */
function startWitness() {
  const cat = spawn('/bin/cat', { stdio: ['pipe', 'ignore', 'ignore'] });
  /** @type {Promise<NodeJS.Signals | null>} */
  const ended = new Promise((resolve) => {
    cat.on('exit', (_, signal) => resolve(signal)).on('error', () => resolve(null));
  });
  return () => {
    cat.stdin.destroy();
    return ended;
  };
}

/**
 * A shell stops its script only if the command has died of the signal, and not if it exits with 128+n.
 * @param {NodeJS.Signals} signal
 */
function dieOf(signal) {
  process.exitCode = 128 + constants.signals[signal]; // for process 1, which its own signals spare
  // Taking away the last listener restores the default action, even for a signal that Node starts by ignoring.
  if (signal !== 'SIGKILL') process.on(signal, () => undefined).removeAllListeners(signal);
  process.kill(process.pid, signal);
}

module.exports = { launch };
