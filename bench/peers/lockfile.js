// Times proper-lockfile's synchronous lock and release of one file.
// Each line of stdin asks for n of them; the answer lists their nanoseconds.
const readline = require("node:readline");
const lockfile = require("proper-lockfile");

const file = process.argv[2];

readline.createInterface({ input: process.stdin }).on("line", (line) => {
  const times = [];
  for (let left = JSON.parse(line).n; left > 0; left--) {
    const start = process.hrtime.bigint();
    lockfile.lockSync(file)();
    times.push(Number(process.hrtime.bigint() - start));
  }
  console.log(JSON.stringify(times));
});
