// Cargo's runner for the tests in WebAssembly. The first failure traps, and its stack names the test.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

Error.stackTraceLimit = 60;
const text = (start, length) => Buffer.from(instance.exports.memory.buffer, start >>> 0, length).toString();
const checks = new Map();
const runner = {
  reached: (start, length) => checks.set(text(start, length), 1 + (checks.get(text(start, length)) ?? 0)),
  failed: (start, length) => console.error(text(start, length)),
};
const { instance } = await WebAssembly.instantiate(readFileSync(process.argv[2]), { runner });
assert.equal(instance.exports.main(0, 0), 0);
console.log("checks by file:", checks);
assert.ok(checks.has("src/tests/any_case.rs on simd128") && checks.has("src/tests/pooling.rs on simd128"));
