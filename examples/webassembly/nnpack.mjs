// An ONNX model or a prepared convolution from JavaScript, through the C functions of nnpack.wasm.

/** `bytes` hold the module, which imports nothing. */
export async function load(bytes) {
  const nnp = (await WebAssembly.instantiate(bytes)).instance.exports;
  // Any call may grow the memory, which detaches the old views of it.
  const view = (Type, address, length) => new Type(nnp.memory.buffer, address >>> 0, length);
  const text = (address) => {
    const rest = view(Uint8Array, address);
    return new TextDecoder().decode(rest.subarray(0, rest.indexOf(0)));
  };
  const check = (status) => {
    if (status !== 0) throw new Error(text(nnp.nnp_status_string(status)));
  };
  const allocate = (words) => {
    const address = nnp.nnp_allocate(4 * words);
    if (address === 0) throw new RangeError("out of memory");
    return address;
  };
  const store = (Type, values) => {
    const address = allocate(values.length);
    view(Type, address, values.length).set(values);
    return address;
  };
  check(nnp.nnp_initialize());

  /** One planar image, and a square kernel. Write to `input()`, call `run()`, and read its result. */
  function prepare({ inputs, outputs, size, taps, stride = 1, padding = 0, dilation = 1, groups = 1 }, kernel, bias) {
    const both = (value) => [value, value, 0];
    // The fields of `struct nnp_conv` after its size. The zeros are the output padding, flags, function and parameters.
    const fields = [2, 1, inputs, outputs, groups, ...size, 0, ...[taps, stride, dilation, padding, padding].flatMap(both), ...Array(7).fill(0)];
    const layer = store(Uint32Array, [4 * (1 + fields.length), ...fields]);
    const [weights, biases, answer] = [store(Float32Array, kernel), store(Float32Array, bias), allocate(3)];
    check(nnp.nnp_conv_output_size(layer, answer));
    const [height, width] = view(Uint32Array, answer, 2);
    check(nnp.nnp_prepared_conv_create(layer, weights, biases, answer, 0));
    const [prepared] = view(Uint32Array, answer, 1);
    [layer, weights, biases, answer].forEach((address) => nnp.nnp_free(address));

    const [inputLength, outputLength] = [inputs * size[0] * size[1], outputs * height * width];
    const [sides, input, output] = [store(Uint32Array, size), allocate(inputLength), allocate(outputLength)];
    return {
      input: () => view(Float32Array, input, inputLength),
      run() {
        check(nnp.nnp_prepared_conv_output(prepared, 1, sides, input, 0, output, 0));
        return view(Float32Array, output, outputLength);
      },
      free() {
        nnp.nnp_prepared_conv_destroy(prepared);
        [sides, input, output].forEach((address) => nnp.nnp_free(address));
      },
    };
  }

  // By the numbers of `enum nnp_datatype`.
  const TYPES = { 0: Float32Array, 3: Int32Array, 6: BigInt64Array, 7: Uint8Array };
  const [TENSOR_WORDS, MESSAGE_WORDS, ANY_SIDE, PLAIN_SUMS, REDUCED_PRECISION] = [11, 64, 2 ** 32 - 1, 8, 16];
  const [answer, message] = [allocate(1), allocate(MESSAGE_WORDS)];
  /** The object that a call has made. */
  const made = (status) => {
    if (status !== 0) throw new Error(text(message));
    return view(Uint32Array, answer, 1)[0];
  };
  const listed = (address) =>
    Array.from({ length: view(Uint32Array, answer, 1)[0] }, (_, index) => {
      const [name, datatype, rank, ...sides] = view(Uint32Array, address + 4 * TENSOR_WORDS * index, TENSOR_WORDS);
      return { name: text(name), datatype, shape: sides.slice(0, rank).map((side) => (side === ANY_SIDE ? null : side)) };
    });
  const withMemory = (tensor) => {
    const [Type, length] = [TYPES[tensor.datatype], tensor.shape.reduce((product, side) => product * side, 1)];
    if (length * Type.BYTES_PER_ELEMENT >= 2 ** 31) throw new RangeError("out of memory");
    return { ...tensor, Type, length, address: allocate(Math.ceil((length * Type.BYTES_PER_ELEMENT) / 4)) };
  };

  function plan(model, wanted) {
    const fields = ({ datatype, shape }) => Array.from({ length: TENSOR_WORDS }, (_, at) => [0, datatype, shape.length, ...shape][at] ?? 0);
    const described = store(Uint32Array, wanted.flatMap(fields));
    const status = nnp.nnp_plan_create(model, described, answer, 0, message);
    nnp.nnp_free(described);
    const handle = made(status);
    const [inputs, outputs] = [wanted, listed(nnp.nnp_plan_outputs(handle, answer))].map((tensors) => tensors.map(withMemory));
    const lists = [inputs, outputs].map((tensors) => store(Uint32Array, tensors.map(({ address }) => address)));
    return {
      run(feeds) {
        for (const { name, Type, address, length } of inputs) {
          if (feeds[name].data.length !== length) throw new RangeError(`the input "${name}" needs ${length} elements`);
          view(Type, address, length).set(feeds[name].data);
        }
        check(nnp.nnp_plan_run(handle, ...lists, 0));
        return Object.fromEntries(outputs.map(({ name, Type, address, length, shape }) => [name, { data: view(Type, address, length).slice(), shape }]));
      },
      free() {
        nnp.nnp_plan_destroy(handle);
        [...lists, ...[...inputs, ...outputs].map(({ address }) => address)].forEach((address) => nnp.nnp_free(address));
      },
    };
  }

  /** From the bytes of an ONNX file. `run` takes and gives `{ name: { data, shape } }`, and keeps its latest plan. */
  function model(bytes, { plainSums = false, reducedPrecision = false } = {}) {
    const contents = new Uint8Array(bytes);
    const copy = allocate(Math.ceil(contents.length / 4));
    view(Uint8Array, copy, contents.length).set(contents);
    const status = nnp.nnp_model_parse(copy, contents.length, plainSums * PLAIN_SUMS + reducedPrecision * REDUCED_PRECISION, answer, message);
    nnp.nnp_free(copy);
    const handle = made(status);
    const [inputs, outputs] = [listed(nnp.nnp_model_inputs(handle, answer)), listed(nnp.nnp_model_outputs(handle, answer))];
    let latest;
    return {
      inputs,
      outputs,
      run(feeds) {
        const missing = inputs.find(({ name }) => !feeds[name]);
        if (missing) throw new Error(`the input "${missing.name}" is missing`);
        const wanted = inputs.map((input) => ({ ...input, shape: feeds[input.name].shape ?? input.shape }));
        if (wanted.some(({ shape }) => shape.includes(null))) throw new Error("an input with free sides needs its shape");
        const key = JSON.stringify(wanted);
        if (latest?.key !== key) {
          const next = { key, ...plan(handle, wanted) };
          latest?.free();
          latest = next;
        }
        return latest.run(feeds);
      },
      free() {
        latest?.free();
        nnp.nnp_model_destroy(handle);
      },
    };
  }
  return { isa: text(nnp.nnp_isa()), model, prepare };
}
