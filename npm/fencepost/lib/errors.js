'use strict';

class FencepostError extends Error {
  name = 'FencepostError';

  /**
   * @param {string} code
   * @param {string} message
   * @param {{ cause?: unknown }} [options]
   */
  constructor(code, message, options) {
    super(message, options);
    this.code = code;
  }
}

class LeaseHeldError extends FencepostError {
  name = 'LeaseHeldError';

  /**
   * @param {string | null} heldBy
   * @param {string} resourceKey
   */
  constructor(heldBy, resourceKey, message = `${resourceKey} is held`) {
    super('held', message);
    this.heldBy = heldBy;
    this.resourceKey = resourceKey;
  }
}

/** @param {unknown} error */
const messageOf = (error) => (error instanceof Error ? error.message : String(error));

module.exports = { FencepostError, LeaseHeldError, messageOf };
