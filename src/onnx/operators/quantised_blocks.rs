//! ONNX Runtime's weights of 4 or 8 bits in blocks. Two codes of 4 bits share a byte, and the first is its lower half.

use super::arithmetic::plus;
use crate::graph::operators::{self as ops, CodedWeights, Negative, Quantisation, apply, apply_to_scalar};
use crate::graph::{ElementType, Graph, Result, Side, Value, ensure};
use crate::layers::elementwise::Operation::{Floor, Mul, Sub};
use crate::onnx::call::{Call, axis_of};

struct Format {
    bits: usize,
    block: usize,
}

impl Format {
    fn read(call: &Call) -> Result<Self> {
        let bits = call.integer("bits", 4)?;
        ensure!(matches!(bits, 4 | 8), Unsupported, "bits={bits} is not supported");
        let block = call.integer("block_size", 128)?;
        ensure!(
            (16..=1 << 16).contains(&block) && block.count_ones() == 1,
            Invalid,
            "its block_size is {block}"
        );
        Ok(Self { bits: bits as usize, block: block as usize })
    }

    fn codes_in_a_byte(&self) -> Side {
        (8 / self.bits).into()
    }

    /// The first `len` codes along the last axis, as floats.
    fn unpack(&self, graph: &mut Graph, bytes: Value, len: Side) -> Result<Value> {
        const HALF_BYTE: f32 = 16.0;
        let axis = graph.rank(bytes) - 1;
        let wanted = graph.sides.div_ceil(len, self.codes_in_a_byte());
        let given = graph.shape(bytes)[axis];
        let fits = graph.element(bytes) == ElementType::U8 && graph.sides.may_be_equal(given, wanted);
        ensure!(fits, Invalid, "its codes or zero points {} do not suit its scales", graph.show(bytes));
        let floats = ops::cast(graph, bytes, ElementType::F32)?;
        if self.bits == 8 {
            return Ok(floats);
        }
        let column = ops::with_trailing_axes(graph, floats, 1)?;
        let upper = apply_to_scalar(graph, Mul, column, 1.0 / HALF_BYTE)
            .and_then(|share| apply(graph, Floor, &[share]))?;
        let lower = apply_to_scalar(graph, Mul, upper, HALF_BYTE)
            .and_then(|taken| apply(graph, Sub, &[column, taken]))?;
        let pairs = ops::concat(graph, &[lower, upper], axis + 1)?;
        let codes = ops::flatten_from(graph, pairs, axis)?;
        ops::slice(graph, codes, axis, Side::ZERO, len)
    }
}

/// `MatMulNBits`.
pub fn product(call: &mut Call) -> Result<Value> {
    const LEVEL_OF_BYTES: i64 = 4;
    let may_round = call.integer("accuracy_level", 0)? == LEVEL_OF_BYTES;
    call.refuse_inputs(4, &["g_idx"])?;
    call.require_default("weight_prepacked", 0)?;
    let format = Format::read(call)?;
    let (x, shape) = call.first()?;
    let [depth, columns] = [call.count("K")?, call.count("N")?];
    let [codes, scales] = [call.input(1)?, call.input(2)?];
    let [zeros, bias] = [call.optional(3), call.optional(5)];
    let graph = &mut *call.graph;
    ensure!(
        shape.last().is_some_and(|&last| graph.sides.may_be_equal(last, depth)),
        Invalid,
        "its K does not suit {}",
        graph.show(x)
    );
    let blocks = graph.sides.div_ceil(depth, format.block.into());
    let zeros = zeros.map(|zeros| {
        if graph.element(zeros).is_float() {
            graph.require_floats(&[zeros])?;
            return ops::reshape(graph, zeros, &[columns, blocks]);
        }
        let bytes = graph.sides.div_ceil(blocks, format.codes_in_a_byte());
        ops::reshape(graph, zeros, &[columns, bytes]).and_then(|rows| format.unpack(graph, rows, blocks))
    });
    let weights = CodedWeights {
        bits: format.bits,
        may_round,
        codes: ops::reshape(graph, codes, &[columns, blocks, (format.block * format.bits / 8).into()])?,
        scales: ops::reshape(graph, scales, &[columns, blocks])?,
        zeros: zeros.transpose()?,
    };
    ops::coded_matmul(graph, x, weights).and_then(|product| plus(graph, product, bias))
}

/// `GatherBlockQuantized`. Only the rows that it picks become floats.
pub fn gather(call: &mut Call) -> Result<Value> {
    let format = Format::read(call)?;
    let (table, shape) = call.first()?;
    let axes = [
        axis_of(call.integer("gather_axis", 0)?, shape.len())?,
        axis_of(call.integer("quantize_axis", 1)?, shape.len())?,
    ];
    ensure!(
        shape.len() > 1 && axes == [0, shape.len() - 1],
        Unsupported,
        "its gather_axis must be the first, and its quantize_axis the last"
    );
    let [indices, scales] = [call.input(1)?, call.input(2)?];
    let zeros = call.optional(3);
    let graph = &mut *call.graph;
    let rows_of = |graph: &mut Graph, x: Value| {
        let fits = graph.rank(x) == shape.len() && graph.sides.may_be_equal(graph.shape(x)[0], shape[0]);
        ensure!(fits, Invalid, "its scales or zero points {} do not suit its data", graph.show(x));
        ops::gather(graph, x, 0, indices, Negative::CountsBack)
    };
    let len = graph.sides.mul(shape[axes[1]], format.codes_in_a_byte());
    let codes = rows_of(graph, table).and_then(|bytes| format.unpack(graph, bytes, len))?;
    let for_each_code = |graph: &mut Graph, term: Value| {
        super::quantised::by_blocks(graph, term, codes, graph.rank(codes) - 1, format.block.into())
    };
    let scale = rows_of(graph, scales).and_then(|scales| for_each_code(graph, scales))?;
    let zero = match zeros {
        Some(zeros) => {
            let blocks = graph.sides.div_ceil(len, format.block.into());
            let own = rows_of(graph, zeros).and_then(|bytes| format.unpack(graph, bytes, blocks))?;
            for_each_code(graph, own)?
        }
        None => ops::scalar(graph, (1 << (format.bits - 1)) as f32)?,
    };
    ops::dequantise(graph, codes, Quantisation { scale, zero })
}
