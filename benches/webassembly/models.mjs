// Usage: node models.mjs nnpack.wasm FILE.onnx...    Each file holds its weights. Its inputs are floats of fixed shapes,
// or the integers of a sentence.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { load } from "../../examples/webassembly/nnpack.mjs";

const ort = createRequire(import.meta.url)("onnxruntime-web");
const ROUNDS = 8;
const WORDS = 32;
ort.env.wasm.numThreads = 1;

const nnpack = await load(readFileSync(process.argv[2]));
const largest = (values) => values.reduce((most, value) => Math.max(most, Math.abs(value)), 0);

function example({ name, shape }) {
  if (shape.every((side) => side > 0)) {
    return { shape, data: Float32Array.from({ length: shape.reduce((product, side) => product * side) }, Math.random) };
  }
  const word = (index) => (name.includes("mask") ? 1 : name.includes("type") ? 0 : 2000 + 97 * index);
  return { shape: [1, WORDS], data: BigInt64Array.from({ length: WORDS }, (_, index) => BigInt(word(index))) };
}

for (const path of process.argv.slice(3)) {
  const bytes = readFileSync(path);
  const [full, reduced, session] = [nnpack.model(bytes), nnpack.model(bytes, { reducedPrecision: true }), await ort.InferenceSession.create(bytes)];
  const inputs = Object.fromEntries(full.inputs.map((input) => [input.name, example(input)]));
  const tensors = Object.fromEntries(Object.entries(inputs).map(([name, { data, shape }]) => [name, new ort.Tensor(data, shape)]));
  const runs = [() => session.run(tensors), ...[full, reduced].map((model) => () => model.run(inputs))];
  const [times, results] = [runs.map(() => Infinity), []];
  for (let turn = 0; turn < ROUNDS * runs.length; turn++) {
    const [index, start] = [turn % runs.length, performance.now()];
    results[index] = Object.values(await runs[index]())[0].data;
    times[index] = Math.min(times[index], performance.now() - start);
  }
  const error = (got) => (largest(results[0].map((value, index) => value - got[index])) / largest(results[0])).toExponential(0);
  const figures = (index) => `x ${(times[0] / times[index]).toFixed(2)} (error ${error(results[index])})`;
  console.log(`${path}: ${figures(1)}, reduced ${figures(2)}, onnxruntime-web ${ort.env.versions.web} ${times[0].toFixed(1)} ms`);
  [full, reduced].forEach((model) => model.free());
}
