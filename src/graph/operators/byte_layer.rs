//! The steps of the exact layers of bytes, which `integer_product.rs` puts together.

use super::{Filter, Fused, Operator};
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::{Tensor, row_major};
use crate::graph::run::Frame;
use crate::graph::{ElementType, Node, Origin, Result, ensure};
use crate::kernels::bytes::target::{Results, Target};
use crate::kernels::bytes::{ColumnTerms, find_column_terms};
use crate::kernels::quantise::{Rounding, Sign};
use crate::kernels::window_axis::WindowAxis;
use crate::layers::pooling::PoolWindow;
use crate::layers::quantised::{ByteDepthwise, ByteInput, ByteOperands, BytePlan, ByteProduct, ByteWindows};
use crate::simd::PANEL;

/// The places of a layer's first operands. Only one that is not depthwise has the last two.
const INPUT: usize = 0;
const ZERO: usize = 1;
const WEIGHTS: usize = 2;
const TERMS: usize = 3;
const WEIGHT_ZEROS: usize = 4;

/// A plan lists where the terms of a sum lie.
const MAX_DEPTH: usize = 1 << 24;

/// Its input is unsigned bytes as `[image][position…][channel]`, with a zero of `int32`. Its result has that order too, and
/// is the sums, or floats after its epilogue, or the bytes that those are quantised to.
#[derive(Clone, Hash)]
pub struct ByteLayer {
    pub weights: ByteWeights,
    /// Without it, it is a matrix product.
    pub sliding: Option<Sliding>,
    pub fused: Fused,
    /// The places of the scale and of the zero point, for a result in bytes.
    pub quantisation: Option<[usize; 2]>,
}

#[derive(Clone, Copy, PartialEq, Hash)]
pub enum ByteWeights {
    /// Signed bytes in panels, their [`FindColumnTerms`], and perhaps a zero point of `int32` for each column.
    Packed { has_zeros: bool },
    /// Floats as `[tap][channel]`, less their zero points.
    Depthwise,
}

#[derive(Clone, Hash)]
pub struct Sliding {
    pub filter: Filter,
    pub taps: Vec<usize>,
}

impl ByteLayer {
    fn windows(&self, planner: &Planner, input: &Tensor, result: &Tensor) -> Result<ByteWindows> {
        let positions = 1..input.rank() - 1;
        let mut axes = [WindowAxis::identity(1); 3];
        for (number, (axis, own)) in axes[3 - positions.len()..].iter_mut().zip(positions).enumerate() {
            *axis = WindowAxis::identity(input.shape[own]);
            if let Some(Sliding { filter, taps }) = &self.sliding {
                let window = PoolWindow {
                    taps: taps[number],
                    stride: filter.stride[number],
                    dilation: filter.dilation[number],
                    padding: [
                        planner.size(filter.padding_before[number])?,
                        planner.size(filter.padding_after[number])?,
                    ],
                    rounds_up: false,
                    counts_padding: false,
                };
                *axis = window.over(axis.input)?;
            }
            // Sums of huge settings may have wrapped.
            ensure!(axis.outputs == result.shape[own], Invalid, "a convolution's settings are too large");
        }
        let pitch = input.row_pitch().expect("it has been given one");
        Ok(ByteWindows { images: input.shape[0], axes, channels: input.shape[input.rank() - 1], pitch })
    }

    /// Each operand has its own place among those of the step.
    fn target<'a>(&self, frame: &Frame<'_, 'a>, element: ElementType, pitch: usize) -> Target<'a> {
        let results = match (self.quantisation, element) {
            (Some([scale, zero]), element) => {
                let rounding = Rounding {
                    sign: Sign::of(element),
                    scale: frame.input(scale).get(0),
                    zero: frame.input(zero).get(0),
                };
                Results::Bytes(frame.output(0), rounding)
            }
            (None, ElementType::F32) => Results::Floats(frame.output(0)),
            (None, _) => Results::Integers(frame.output(0)),
        };
        Target { results, pitch, epilogue: self.fused.epilogue(frame) }
    }
}

fn input_of<'a>(frame: &Frame<'_, 'a>) -> ByteInput<'a> {
    ByteInput { bytes: frame.input(INPUT), zero: frame.input::<i32>(ZERO).get(0) as u8 }
}

impl Operator for ByteLayer {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let order = row_major(planner.shape(node.value)?.len());
        let has_rows = |tensor: &Tensor| tensor.row_pitch().is_some();
        let mut reads = vec![planner.suited(node.inputs[INPUT], &order, has_rows)?];
        for &operand in &node.inputs[INPUT + 1..] {
            reads.push(planner.row_major(operand)?);
        }
        // A residual is dense, and must lie as the result does.
        let suits = |home: &Tensor| {
            if self.fused.residual.is_some() { home.is_dense_in(&order) } else { has_rows(home) }
        };
        let result = planner.result(node.value, &order, suits)?;
        let element = result.element;
        let pitch = result.row_pitch().expect("it has been given one");
        let windows = self.windows(planner, &reads[INPUT], &result)?;
        let outline = Self { sliding: None, ..*self };
        let ByteWeights::Packed { has_zeros } = self.weights else {
            let layer = ByteDepthwise(windows);
            planner
                .step("byte depthwise", &reads, &[result], layer.need(planner.context), move |frame| {
                    let target = outline.target(frame, element, pitch);
                    layer.run(frame.context, frame.workspace, input_of(frame), frame.input(WEIGHTS), &target)
                })
                .detail(format_args!("to={element}"));
            return Ok(());
        };
        let groups = self.sliding.as_ref().map_or(1, |sliding| sliding.filter.groups);
        let layer = ByteProduct {
            isa: planner.context.isa,
            windows,
            groups,
            columns: result.shape[result.rank() - 1] / groups,
            has_weights_for_each_image: self.sliding.is_none(),
        };
        ensure!(layer.depth() <= MAX_DEPTH, Unsupported, "a sum has more than {MAX_DEPTH} products of bytes");
        let plan = BytePlan::new(layer, has_zeros);
        let has_tiles = matches!(plan, BytePlan::Tiles(_));
        planner
            .step("byte product", &reads, &[result], plan.need(planner.context), move |frame| {
                let mut crossed = frame.input::<i32>(TERMS);
                let sums = crossed.take(crossed.len() / 2);
                let operands = ByteOperands {
                    input: input_of(frame),
                    weights: frame.input(WEIGHTS),
                    terms: ColumnTerms { sums, crossed },
                    weight_zeros: has_zeros.then(|| frame.input(WEIGHT_ZEROS)),
                    target: outline.target(frame, element, pitch),
                };
                plan.run(frame.context, frame.workspace, &operands)
            })
            .detail(format_args!("depth={} to={element} tiles={has_tiles}", layer.depth()));
        Ok(())
    }

    fn origin(&self) -> Origin {
        self.sliding.as_ref().map_or(Origin::Constants, |sliding| sliding.filter.origin())
    }
}

/// Gives the [`ColumnTerms`] of packed bytes, as `[term][matrix][column]`.
#[derive(Hash)]
pub struct FindColumnTerms;

impl Operator for FindColumnTerms {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let packed = planner.row_major(node.inputs[0])?;
        let result = planner.dense_result(node.value, &row_major(3))?;
        let columns = result.volume() / 2;
        let depth = packed.volume() / columns;
        planner.step("column terms", [&packed], &[result], planner.threads_for(0.0), move |frame| {
            let terms = frame.output::<i32>(0);
            for first in (0..columns).step_by(PANEL) {
                let own = ColumnTerms { sums: terms.skip(first), crossed: terms.skip(columns + first) };
                find_column_terms(frame.context.isa, frame.input(0).part(first * depth, PANEL * depth), own);
            }
            Ok(())
        });
        Ok(())
    }
}
