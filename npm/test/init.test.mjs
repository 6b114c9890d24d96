// Runs what `npx fencepost init` has written in this project, with only git and sh on the PATH.
import assert from 'node:assert/strict';
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { acquire, createStore, release } from '@fencepost/fencepost';
import { until } from './helpers.mjs';

const cwd = process.cwd();
const tools = fs.mkdtempSync(path.join(cwd, 'path-'));
for (const tool of ['git', 'sh']) {
  const real = execFileSync('sh', ['-c', `command -v ${tool}`], { encoding: 'utf8' }).trim();
  fs.writeFileSync(path.join(tools, tool), `#!/bin/sh\nexec '${real}' "$@"\n`, { mode: 0o755, flag: 'wx' });
}
process.env.PATH = tools;

const store = createStore();
const refusal = /the-rival/;

/**
 * Has a rival hold a new file.
 * @param {string} name
 */
function hold(name) {
  const file = path.join(cwd, `held-for-${name}`);
  fs.writeFileSync(file, 'mine\n', { flag: 'wx' });
  return { file, lease: acquire(store, { kind: 'file', target: file }, { owner: 'the-rival', ttlMs: 600_000 }) };
}

/**
 * @typedef {{ command?: string, bash?: string, hooks?: Hook[] }} Hook
 * @typedef {{ fencepost: { command: string | string[], args?: string[] } }} Servers
 * @param {string} name
 */
function readConfig(name) {
  /** @type {unknown} */
  const config = JSON.parse(fs.readFileSync(name, 'utf8'));
  return /** @type {{ hooks: Record<string, Hook[]>, mcpServers?: Servers, mcp?: Servers }} */ (config);
}

/** @type {[agent: string, config: string, event: string, edit: (file: string) => object][]} */
const agents = [
  ['claude', '.claude/settings.json', 'PreToolUse', (file) => ({ tool_name: 'Write', tool_input: { file_path: file } })],
  ['codex', '.codex/hooks.json', 'PreToolUse', (file) => ({ tool_name: 'apply_patch', tool_input: { command: `*** Begin Patch\n*** Delete File: ${file}\n*** End Patch\n` } })],
  ['gemini', '.gemini/settings.json', 'BeforeTool', (file) => ({ tool_name: 'write_file', tool_input: { file_path: file } })],
  ['copilot', '.github/hooks/fencepost.json', 'preToolUse', (file) => ({ toolName: 'create', toolArgs: { path: file } })],
  ['cursor', '.cursor/hooks.json', 'preToolUse', (file) => ({ tool_name: 'Write', tool_input: { file_path: file } })],
];
for (const [agent, config, event, edit] of agents) {
  test(`${agent}'s hook refuses a file while it is held`, () => {
    const entry = readConfig(config).hooks[event]?.[0];
    const hook = entry?.hooks?.[0] ?? entry;
    const command = hook?.command ?? hook?.bash ?? assert.fail(`${config} has no ${event}`);
    const { file, lease } = hold(agent);
    const id = `${agent}-${process.pid}`;
    const session = { copilot: { sessionId: id }, cursor: { conversation_id: id } }[agent] ?? { session_id: id, hook_event_name: event };
    const ask = () => spawnSync('sh', ['-c', command], { input: JSON.stringify({ cwd, ...session, ...edit(file) }), encoding: 'utf8' }).stdout;
    const answer = ask();
    assert.match(answer, /"deny"/);
    assert.match(answer, refusal);
    release(store, lease);
    assert.doesNotMatch(ask(), /"deny"/);
  });
}

test("opencode's plugin refuses a file while it is held", async () => {
  /** @type {unknown} */
  const loaded = await import(`data:text/javascript;base64,${fs.readFileSync('.opencode/plugins/fencepost.js', 'base64')}`);
  /** @typedef {{ 'tool.execute.before': (call: object, input: object) => Promise<void> }} Hooks */
  const hooks = await /** @type {{ Fencepost: (context: object) => Promise<Hooks> }} */ (loaded).Fencepost({ directory: cwd });
  const { file, lease } = hold('opencode');
  const ask = () => hooks['tool.execute.before']({ sessionID: `opencode-${process.pid}`, tool: 'write', callID: '1' }, { args: { filePath: file } });
  await assert.rejects(ask, refusal);
  release(store, lease);
  await ask();
});

test("git's hook refuses to commit a file while it is held", () => {
  const { file, lease } = hold('git');
  execFileSync('git', ['add', file]);
  const commit = () => spawnSync('git', ['-c', 'user.name=test', '-c', 'user.email=', 'commit', '-m', 'a file'], { encoding: 'utf8' });
  const refused = commit();
  assert.match(refused.stderr, refusal);
  assert.notEqual(refused.status, 0);
  release(store, lease);
  assert.equal(commit().status, 0);
});

for (const config of ['.mcp.json', '.gemini/settings.json', 'opencode.json']) {
  test(`the MCP server of ${config} refuses a file that is held`, async (t) => {
    const { mcpServers, mcp } = readConfig(config);
    const entry = (mcpServers ?? mcp)?.fencepost ?? assert.fail('there is no server');
    const [program = '', ...args] = [entry.command, entry.args ?? []].flat();
    const { file } = hold(path.basename(config));
    const server = spawn(program, args, { stdio: ['pipe', 'pipe', 'inherit'] });
    t.after(() => server.stdin.end());
    let output = '';
    server.stdout.on('data', (text) => (output += String(text)));
    /** @param {object} message */
    const send = (message) => server.stdin.write(`${JSON.stringify({ jsonrpc: '2.0', ...message })}\n`);

    send({ id: 1, method: 'initialize', params: { protocolVersion: '2025-06-18', capabilities: {}, clientInfo: { name: 'test', version: '1' } } });
    await until(() => output.includes('"serverInfo"'));
    send({ method: 'notifications/initialized' });
    send({ id: 2, method: 'tools/call', params: { name: 'claim', arguments: { resource: { kind: 'file', target: file }, waitMs: 0 } } });
    await until(() => /"id":2.*\n/.test(output));
    assert.match(output, /Not claimed/);
    assert.match(output, refusal);
    server.stdin.end();
    assert.deepEqual(await once(server, 'exit'), [0, null]);
  });
}
