//! One file an operator. Each has the methods of [`Graph`](super::Graph) that say it and infer its shape, and the
//! method of [`Lowering`] that plans its steps. `pad.rs`, `resize.rs` and most of `norm.rs` only combine others.

mod attention;
mod concat;
mod constant;
mod convolution;
mod elementwise;
mod epilogue;
mod gather;
mod integer;
mod matmul;
mod norm;
mod pad;
mod pool;
mod reduce;
mod resize;
mod softmax;
mod view;

pub use attention::AttentionOptions;
pub use constant::Constant;
pub use convolution::Filter;
pub use epilogue::Fused;
pub use integer::IntegerOperation;
pub use pad::PadMode;
pub use view::View;

use super::lowering::Lowering;
use super::tensor::Tensor;
use super::{Result, Value};
use crate::Conv;
use crate::layers::elementwise::Instruction;
use crate::layers::pooling::Pool;
use crate::layers::reduce::Reduction;

#[derive(Clone, Debug)]
pub enum Operator {
    Input {
        number: usize,
        strides: Vec<usize>,
    },
    Constant(Constant),
    View(View),
    Concat {
        axis: usize,
    },
    Elementwise(Vec<Instruction>),
    Integer(IntegerOperation),
    Convolution(Conv, Fused),
    Matmul(Fused),
    Attention(AttentionOptions),
    /// Along the last axis, with a scale and a shift.
    LayerNorm {
        epsilon: f32,
    },
    Softmax {
        axis: usize,
    },
    Pool(Pool),
    /// The axes stay, with one element each.
    Reduce {
        reduction: Reduction,
        axes: Vec<usize>,
        factor: f64,
    },
    ArgMax {
        axis: usize,
        takes_last: bool,
    },
    /// By a list of indices. With several taps for each output, a list of weights follows.
    Gather {
        axis: usize,
        taps: usize,
    },
}

impl Operator {
    /// Plans the steps for a value that has elements, and tells where they leave it.
    pub(super) fn lower(&self, lowering: &mut Lowering, value: Value) -> Result<Tensor> {
        match self {
            Self::Input { .. } | Self::Constant(_) => unreachable!("they take no step"),
            Self::View(view) => lowering.view(value, view),
            Self::Concat { axis } => lowering.concat(value, *axis),
            Self::Elementwise(program) => lowering.elementwise(value, program),
            Self::Integer(operation) => lowering.integer(value, *operation),
            Self::Convolution(conv, fused) => lowering.convolution(value, *conv, fused),
            Self::Matmul(fused) => lowering.matmul(value, fused),
            Self::Attention(options) => lowering.attention(value, options),
            Self::LayerNorm { epsilon } => lowering.layer_norm(value, *epsilon),
            Self::Softmax { axis } => lowering.softmax(value, *axis),
            Self::Pool(pool) => lowering.pool(value, *pool),
            Self::Reduce { reduction, axes, factor } => lowering.reduce(value, *reduction, axes, *factor),
            Self::ArgMax { axis, takes_last } => lowering.arg_max(value, *axis, *takes_last),
            Self::Gather { axis, taps } => lowering.gather(value, *axis, *taps),
        }
    }
}
