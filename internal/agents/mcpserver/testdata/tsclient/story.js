// Usage: node story.js SERVER ROOT
//
// Alice claims a file and goes quiet. Bob waits, takes over and writes. Alice
// comes back, and her write is refused. Each has a server of their own.
import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';

const [command, root] = process.argv.slice(2);
const protocolErrors = [];

async function start(name) {
  const client = new Client({ name, version: '1.0.0' });
  client.onerror = (error) => protocolErrors.push(error);
  await client.connect(new StdioClientTransport({ command, args: ['--root', root] }));
  // From here on, the client checks each result against its tool's output schema.
  const { tools } = await client.listTools();
  assert.deepEqual(tools.map((tool) => tool.name).sort(), ['assert', 'changes', 'claim', 'history', 'release', 'renew', 'restore', 'status', 'write']);

  const call = (name, args, options) => client.callTool({ name, arguments: args }, undefined, options);
  return {
    close: () => client.close(),
    async must(name, args, options) {
      const result = await call(name, args, options);
      assert.ok(!result.isError, result.content[0].text);
      assert.deepEqual(JSON.parse(result.content[0].text), result.structuredContent);
      return result.structuredContent;
    },
    async refused(name, args) {
      const result = await call(name, args);
      assert.ok(result.isError, result.content[0].text);
      return result.content[0].text;
    },
  };
}

const [alice, bob] = await Promise.all([start('alice'), start('bob')]);
const resource = { kind: 'file', target: 'plan.md' };
const path = 'plan.md';

const stale = (await alice.must('claim', { resource, why: 'drafting' })).token;
assert.equal((await alice.must('write', { resource, token: stale, path, content: 'draft\n' })).bytes, 6);
assert.match(await bob.refused('claim', { resource }), /held by "alice-.*drafting/);

// Bob gives up once, and then waits until Alice's claim runs out.
const impatient = new AbortController();
await assert.rejects(
  bob.must('claim', { resource, waitMs: 600000 }, { signal: impatient.signal, onprogress: () => impatient.abort('gave up') }),
  /gave up/,
);
while ((await bob.must('status', {})).claims[0].waiters.length > 0);
let waiting;
const report = await new Promise((onprogress) => {
  waiting = bob.must('claim', { resource, waitMs: 600000 }, { onprogress });
});
assert.match(report.message, /held by "alice-/);
await alice.must('renew', { resource, token: stale, ttlMs: 100 });
const { token } = await waiting;
assert.ok(Number.isSafeInteger(token) && token > stale);
await bob.must('write', { resource, token, path, content: "bob's plan\n" });

assert.match(await alice.refused('write', { resource, token: stale, path, content: "alice's plan\n" }), /stale token.*held by "bob-/);
assert.match(await alice.refused('renew', { resource, token: stale }), /held by "bob-/);
assert.equal((await alice.must('assert', { resource, token: stale })).authorized, false);
assert.equal((await alice.must('release', { resource, token: stale })).released, false);
assert.equal(await readFile(join(root, path), 'utf8'), "bob's plan\n");
assert.deepEqual(await bob.must('assert', { resource, token }), { authorized: true });

await bob.close();
assert.deepEqual(await alice.must('status', {}), { claims: [] });
await alice.close();

// This client handles a notification later than an answer or an abort that follows it.
assert.deepEqual(protocolErrors.filter((error) => !/progress notification for an unknown token/.test(error.message)), []);
console.log('the stale writer was refused');
