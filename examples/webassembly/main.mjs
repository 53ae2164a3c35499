// Sums each 3×3 neighbourhood of an image of ones, and then runs a whole model. Usage: node main.mjs nnpack.wasm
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

const model = nnpack.model(readFileSync(new URL("../shapes.onnx", import.meta.url)));
const stripes = Float32Array.from({ length: 64 }, (_, pixel) => (pixel >> 1) % 2);
const { scores } = model.run({ image: { data: stripes, shape: [1, 1, 8, 8] } });
model.free();
console.log(`upright and level: ${scores.data}`);
assert.ok(scores.data[0] > 0.9);
assert.throws(() => nnpack.model(new TextEncoder().encode("<html>")), /a web page/);
