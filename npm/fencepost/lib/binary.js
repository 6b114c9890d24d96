// Finds the binaries, which are in a package of their own for each platform.
'use strict';

const fs = require('node:fs');
const path = require('node:path');
const { FencepostError, messageOf } = require('./errors.js');
const own = require('../package.json');

/**
 * Returns the path of a command's binary. It never looks on the PATH, where another version or another tool may be.
 * @param {string} command
 */
function findBinary(command) {
  const platform = `${process.platform}-${process.arch}`;
  const name = `${own.name}-${platform}`;
  let manifest;
  try {
    manifest = require.resolve(`${name}/package.json`);
  } catch (cause) {
    const message =
      name in own.optionalDependencies
        ? `the package ${name}, which has the binaries, is not installed; install version ${own.version} of it. ` +
          'It is left out by --omit=optional, and when node_modules comes from another platform'
        : `${own.name} ${own.version} was built with no binaries for ${platform}, so ${name} is not installed`;
    throw new FencepostError('not-installed', message, { cause });
  }
  const binary = path.join(path.dirname(manifest), 'bin', process.platform === 'win32' ? `${command}.exe` : command);
  try {
    /** @type {unknown} */
    const parsed = JSON.parse(fs.readFileSync(manifest, 'utf8'));
    const { version } = /** @type {{ version: string }} */ (parsed);
    if (version !== own.version) throw new Error(`its version is ${version}`);
    fs.accessSync(binary, fs.constants.X_OK);
  } catch (cause) {
    throw new FencepostError('not-installed', `cannot use ${name}: ${messageOf(cause)}; install version ${own.version} of it`, { cause });
  }
  return binary;
}

module.exports = { findBinary };
