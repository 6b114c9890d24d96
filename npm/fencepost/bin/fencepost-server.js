#!/usr/bin/env node
'use strict';

require('../lib/launch.js').launch('fencepost-server');
