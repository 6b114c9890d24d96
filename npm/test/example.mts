// What a program for the Node tool of the same name does. scripts/verify-npm.sh compiles and runs it.
import { createStore, acquire, check, release } from '@fencepost/fencepost';

const store = createStore('.fencepost');
const schema = { kind: 'lock', target: 'db:schema' } as const;

const lease = acquire(store, schema, { ttlMs: 30_000, owner: 'example' });
try {
  console.log('held:', check(store, schema, lease.token));
} finally {
  release(store, lease);
}
console.log('released:', !check(store, schema, lease.token));
