// Sums each 3×3 neighbourhood of an image of ones. Usage: node main.mjs nnpack.wasm
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { load } from "./nnpack.mjs";

const nnpack = await load(readFileSync(process.argv[2]));
const layer = nnpack.prepare({ inputs: 1, outputs: 1, size: [3, 3], taps: 3, padding: 1 }, Array(9).fill(1), [0]);
layer.input().fill(1);
const sums = [...layer.run()];
layer.free();
console.log(`${nnpack.isa}: ${sums}`);
assert.deepEqual(sums, [4, 6, 4, 6, 9, 6, 4, 6, 4]);
