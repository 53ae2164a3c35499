// A prepared convolution from JavaScript, through the C functions of nnpack.wasm.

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
  return { isa: text(nnp.nnp_isa()), prepare };
}
