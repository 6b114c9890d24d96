// Hands the content of a write to the binary.
'use strict';

const { randomUUID } = require('node:crypto');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { types } = require('node:util');
const { FencepostError, messageOf } = require('./errors.js');

const largestWrite = 2 ** 30;

/**
 * Returns the descriptor of a nameless file that has the content. A pipe would not do: if this process died while it
 * filled one, the binary would take what it had got for the whole, and write that.
 * @param {string | Uint8Array} content
 */
function openContent(content) {
  const bytes = typeof content === 'string' ? Buffer.from(content) : content;
  if (!types.isUint8Array(bytes)) throw new FencepostError('invalid-input', 'the content is neither a string nor a Uint8Array');
  const name = path.join(os.tmpdir(), `fencepost-${randomUUID()}`);
  let fd;
  try {
    fd = fs.openSync(name, 'wx+', 0o600);
    fs.unlinkSync(name);
    // A write with a position leaves the descriptor at the start, where the binary is to read.
    for (let done = 0; done < bytes.length; ) done += fs.writeSync(fd, bytes, done, Math.min(bytes.length - done, largestWrite), done);
    return fd;
  } catch (cause) {
    if (fd !== undefined) fs.closeSync(fd);
    throw new FencepostError('storage', `cannot put the content in ${os.tmpdir()}, so the file is unchanged: ${messageOf(cause)}`, { cause });
  }
}

module.exports = { openContent };
