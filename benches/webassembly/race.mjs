// Usage: node race.mjs nnpack.wasm [REGEX]. Both sides take and give planar images, and have their weights beforehand.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { load } from "../../examples/webassembly/nnpack.mjs";

const require = createRequire(import.meta.url);
const [ort, { onnx }] = [require("onnxruntime-web"), require("onnx-proto")];
const [ROUNDS, BURST_MS, TOLERANCE] = [6, 60, 2e-4];
ort.env.wasm.numThreads = 1;

const random = (length) => Float32Array.from({ length }, () => 2 * Math.random() - 1);

function peerSession({ inputs, outputs, size, taps, stride, padding, dilation, groups }, kernel, bias) {
  const { FLOAT } = onnx.TensorProto.DataType;
  const { INT, INTS } = onnx.AttributeProto.AttributeType;
  const weight = (name, dims, values) => ({ name, dims, dataType: FLOAT, rawData: new Uint8Array(values.buffer) });
  const list = (name, value, count) => ({ name, type: INTS, ints: Array(count).fill(value) });
  const attribute = [list("strides", stride, 2), list("pads", padding, 4), list("dilations", dilation, 2), { name: "group", type: INT, i: groups }];
  const shape = { dim: [1, inputs, ...size].map((dimValue) => ({ dimValue })) };
  const graph = {
    name: "layer",
    node: [{ opType: "Conv", input: ["x", "w", "b"], output: ["y"], attribute }],
    initializer: [weight("w", [outputs, inputs / groups, taps, taps], kernel), weight("b", [outputs], bias)],
    input: [{ name: "x", type: { tensorType: { elemType: FLOAT, shape } } }],
    output: [{ name: "y", type: { tensorType: { elemType: FLOAT } } }],
  };
  return ort.InferenceSession.create(onnx.ModelProto.encode({ irVersion: 8, opsetImport: [{ version: 13 }], graph }).finish());
}

/** The best time of a short burst of calls. */
async function burst(call) {
  let best = Infinity;
  for (const end = performance.now() + BURST_MS; performance.now() < end; ) {
    const start = performance.now();
    await call();
    best = Math.min(best, performance.now() - start);
  }
  return best;
}

const nnpack = await load(readFileSync(process.argv[2]));
const ratios = [];
for (const line of readFileSync(new URL("../race/layers.txt", import.meta.url), "utf8").split("\n")) {
  const [name, passes, , ...numbers] = line.split(/\s+/);
  if (name.startsWith("#") || !passes?.split(",").includes("reuse") || !name.match(process.argv[3] ?? "")) continue;
  const [inputs, outputs, height, width, taps, stride, padding, groups = 1, dilation = 1] = numbers.map(Number);
  const layer = { inputs, outputs, size: [height, width], taps, stride, padding, dilation, groups };
  const [kernel, bias, image] = [(outputs * inputs * taps * taps) / groups, outputs, inputs * height * width].map(random);
  const [prepared, session] = [nnpack.prepare(layer, kernel, bias), await peerSession(layer, kernel, bias)];
  // The peer copies its input into its module and its result out, so we do too.
  const ours = () => (prepared.input().set(image), prepared.run().slice());
  const theirs = async () => (await session.run({ x: new ort.Tensor(image, [1, inputs, height, width]) })).y.data;

  const [got, want] = [ours(), await theirs()];
  const largest = (values) => values.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  const error = largest(want.map((value, index) => value - got[index])) / largest(want);
  if (!(error < TOLERANCE)) throw new Error(`${name} is wrong by ${error}`);
  let [ourTime, theirTime] = [Infinity, Infinity];
  for (let round = 0; round < ROUNDS; round++) {
    ourTime = Math.min(ourTime, await burst(ours));
    theirTime = Math.min(theirTime, await burst(theirs));
  }
  ratios.push(theirTime / ourTime);
  console.log(`${name.padEnd(18)} x ${ratios.at(-1).toFixed(2)}  ours ${ourTime.toFixed(2)} ms  peer ${theirTime.toFixed(2)} ms`);
  prepared.free();
  await session.release();
}
const mean = Math.exp(ratios.reduce((sum, ratio) => sum + Math.log(ratio), 0) / ratios.length);
console.log(`${nnpack.isa} against onnxruntime-web ${ort.env.versions.web}: peer ${mean.toFixed(2)} worst ${Math.min(...ratios).toFixed(2)}`);
