/** Where leases are kept. Get one from {@link createStore}. */
export interface Store {
  /** The store's absolute path, or its etcd URL. */
  readonly root: string;
  /** The directory from which the paths of files start. */
  readonly cwd: string;
  /** False if the store was found from `cwd`. */
  readonly named: boolean;
}

/** A named lock, or a file. A claim on a directory covers all that is beneath it. */
export interface Resource {
  readonly kind: 'lock' | 'file';
  readonly target: string;
}

/** A grant. It is plain data, so another process can renew or release it. */
export interface Lease {
  /** A store's tokens only go up, and stay below 2^53. */
  token: number;
  owner: string;
  holderId: string;
  /** The resource's target, as it was given. */
  label: string;
  /** `KIND:TARGET`, as they were given. Two spellings of one resource differ here. */
  resourceKey: string;
  ttlMs: number;
  /** For display only: {@link check} says whether the lease lasts. */
  expiresAtMs: number;
}

export interface AcquireOptions {
  /** How long the lease lasts unless it is renewed. The default is 30,000. */
  ttlMs?: number | undefined;
  /** How long to wait for a held resource, from 0 to `Infinity`. The default is 5,000. */
  waitMs?: number | undefined;
  /** The name that others see. The default is `$FENCEPOST_OWNER`, else "agent". */
  owner?: string | undefined;
  /** The reason, for whoever is refused. */
  why?: string | undefined;
}

export type RenewOutcome = { status: 'renewed'; token: number; expiresAtMs: number } | { status: 'lost'; reason: string };

export interface Written {
  /** The file's absolute path. */
  path: string;
  bytes: number;
  sha256: string;
}

/** Every failure of this library, but for an abort. */
export class FencepostError extends Error {
  constructor(code: string, message: string, options?: { cause?: unknown });
  /**
   * The command's error code, such as `held`, `stale`, `usage`, `invalid-input` or `storage`. Or else `changed`, from
   * {@link write}; `not-installed`; or `no-answer`, if the command was killed or could not start.
   */
  readonly code: string;
}

/** Someone else has the resource, or is next in line for it. The code is `held`. */
export class LeaseHeldError extends FencepostError {
  constructor(heldBy: string | null, resourceKey: string, message?: string);
  readonly heldBy: string | null;
  readonly resourceKey: string;
}

/**
 * Names a store, by its directory or its etcd URL. With no `root`, it is the one that the command and the agents'
 * hooks use in `cwd`. A later `process.chdir` changes neither the store nor the meaning of a path.
 */
export function createStore(root?: string, options?: { cwd?: string | undefined }): Store;

/** Claims a resource, or throws {@link LeaseHeldError}. It blocks the thread while it waits. */
export function acquire(store: Store, resource: Resource, options?: AcquireOptions): Lease;

/** Is {@link acquire} without blocking. An abort rejects with the signal's reason, once the claim is withdrawn. */
export function acquireAsync(
  store: Store,
  resource: Resource,
  options?: AcquireOptions & { signal?: AbortSignal | undefined },
): Promise<Lease>;

/** Says whether the token's lease lasts and covers the resource. It throws if the store cannot tell. */
export function check(store: Store, resource: Resource, token: number): boolean;

/** Restarts a lease's time, and updates its `expiresAtMs`. The token stays the same. */
export function renew(store: Store, lease: Lease): RenewOutcome;

/**
 * Replaces a file atomically, with a string as UTF-8 or with bytes. It changes nothing, and throws `stale`, unless the
 * token holds the file. With `ifSha256`, it throws `changed` unless the file has that sum, or for "none" is absent.
 */
export function write(
  store: Store,
  file: Resource,
  token: number,
  content: string | Uint8Array,
  options?: { ifSha256?: string | undefined },
): Written;

/** Ends a lease. It does nothing if the lease has ended already. */
export function release(store: Store, lease: Lease): void;
