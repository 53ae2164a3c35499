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

  // By the numbers of `enum nnp_datatype`. Halves are given by their bits.
  const TYPES = { 0: Float32Array, 1: Uint16Array, 3: Int32Array, 4: Int8Array, 5: Uint8Array, 6: BigInt64Array, 7: Uint8Array };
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
  const volume = (shape) => shape.reduce((product, side) => product * side, 1);
  /** Calls `use` with a function that copies typed arrays into the module, until `use` returns. */
  const withCopies = (use) => {
    const addresses = [];
    const copy = (array) => {
      if (array.byteLength >= 2 ** 31) throw new RangeError("out of memory");
      addresses.push(allocate(Math.ceil(array.byteLength / 4)));
      view(array.constructor, addresses.at(-1), array.length).set(array);
      return addresses.at(-1);
    };
    try {
      return use(copy);
    } finally {
      addresses.forEach((address) => nnp.nnp_free(address));
    }
  };
  const encoded = (string) => new TextEncoder().encode(`${string}\0`);
  const textOrNull = (address) => (address === 0 ? null : text(address));

  /** A declared input with the shape and the elements that `feeds` has for it. */
  function fed({ name, datatype, shape: declared }, feeds) {
    if (!feeds[name]) throw new Error(`the input "${name}" is missing`);
    const { data, shape = declared } = feeds[name];
    if (shape.includes(null)) throw new Error("an input with free sides needs its shape");
    if (data.length !== volume(shape)) throw new RangeError(`the input "${name}" needs ${volume(shape)} elements`);
    const fields = Array.from({ length: TENSOR_WORDS }, (_, at) => [0, datatype, shape.length, ...shape][at] ?? 0);
    return { fields, data: data.constructor === TYPES[datatype] ? data : TYPES[datatype].from(data) };
  }

  /** From the bytes of an ONNX file. `run` takes and gives `{ name: { data, shape } }`. `outputs` names what it computes. */
  function model(bytes, { plainSums = false, reducedPrecision = false, outputs } = {}) {
    const flags = plainSums * PLAIN_SUMS + reducedPrecision * REDUCED_PRECISION;
    const contents = new Uint8Array(bytes);
    const handle = withCopies((copy) => made(nnp.nnp_model_parse(copy(contents), contents.length, flags, answer, message)));
    const status = withCopies((copy) => {
      const names = outputs ? copy(Uint32Array.from(outputs, (name) => copy(encoded(name)))) : 0;
      return nnp.nnp_runner_create(handle, names, outputs?.length ?? 0, answer, message);
    });
    if (status !== 0) nnp.nnp_model_destroy(handle);
    const runner = made(status);
    const inputs = listed(nnp.nnp_model_inputs(handle, answer));
    const result = ({ name, datatype, shape }, index) => {
      const data = view(TYPES[datatype], nnp.nnp_runner_data(runner, index), volume(shape)).slice();
      return [name, { data, shape }];
    };
    return {
      inputs,
      outputs: listed(nnp.nnp_model_outputs(handle, answer)),
      metadata: (key) => withCopies((copy) => textOrNull(nnp.nnp_model_metadata(handle, copy(encoded(key))))),
      sideName: (name, axis) => withCopies((copy) => textOrNull(nnp.nnp_model_side_name(handle, copy(encoded(name)), axis))),
      run(feeds) {
        const given = inputs.map((input) => fed(input, feeds));
        withCopies((copy) => {
          const tensors = copy(Uint32Array.from(given.flatMap(({ fields }) => fields)));
          const addresses = copy(Uint32Array.from(given, ({ data }) => copy(data)));
          made(nnp.nnp_runner_run(runner, tensors, addresses, 0, message));
        });
        return Object.fromEntries(listed(nnp.nnp_runner_outputs(runner, answer)).map(result));
      },
      free() {
        nnp.nnp_runner_destroy(runner);
        nnp.nnp_model_destroy(handle);
      },
    };
  }
  return { isa: text(nnp.nnp_isa()), model, prepare };
}
