//! Convolution. A kernel that may change is read where it lies in each run, and a steady one is prepared.

mod live;

use super::{Fused, Operator};
use crate::graph::plan::tensor::{Tensor, channels_last, row_major};
use crate::graph::plan::{Key, Planner};
use crate::graph::{
    ElementType, Fingerprint, Graph, Node, Origin, Precision, Result, Shape, Side, Sides, Value, ensure,
};
use crate::layers::convolution::{FormsKey, Gaps, Weights};
use crate::{Conv, Layout};
use live::LiveStep;
pub use live::is_moderate;
use std::sync::Arc;

/// All about a convolution that its tensors do not tell. Each list has a number for each spatial axis.
#[derive(Clone, Debug, Hash)]
pub struct Filter {
    pub groups: usize,
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
    pub padding_before: Vec<Side>,
    pub padding_after: Vec<Side>,
    /// Only a transposed layer has it.
    pub output_padding: Option<Vec<Side>>,
}

/// Its operands are the input, the kernel, and the fused terms.
#[derive(Clone, Hash)]
pub struct Convolution {
    pub filter: Filter,
    pub fused: Fused,
}

impl Filter {
    pub fn is_transposed(&self) -> bool {
        self.output_padding.is_some()
    }

    /// What its paddings follow from.
    pub fn origin(&self) -> Origin {
        Side::origin_of(
            self.padding_before.iter().chain(&self.padding_after).chain(self.output_padding.iter().flatten()),
        )
    }

    /// The inputs from the first tap of the first window to the last tap of the last.
    pub fn span(&self, sides: &mut Sides, axis: usize, taps: Side, windows: Side) -> Side {
        let [gaps, steps] = [taps, windows].map(|count| sides.sub(count, Side::ONE));
        let reach = sides.mul(gaps, self.dilation[axis].into());
        let travel = sides.mul(steps, self.stride[axis].into());
        let last = sides.add(reach, travel);
        sides.add(last, Side::ONE)
    }

    /// Unless there is no output.
    fn output_side(&self, sides: &mut Sides, axis: usize, input: Side, taps: Side) -> Option<Side> {
        let padding = sides.add(self.padding_before[axis], self.padding_after[axis]);
        let outputs = if let Some(output_padding) = &self.output_padding {
            let span = self.span(sides, axis, taps, input);
            let whole = sides.add(span, output_padding[axis]);
            sides.sub(whole, padding)
        } else {
            let reach = self.span(sides, axis, taps, Side::ONE);
            let padded = sides.add(input, padding);
            let room = sides.sub(padded, reach);
            let steps = sides.div(room, self.stride[axis].into());
            sides.add(steps, Side::ONE)
        };
        [input, taps, outputs]
            .into_iter()
            .all(|side| sides.may_be_at_most(Side::ONE, side))
            .then_some(outputs)
    }

    /// The channels of the input and of the output.
    fn channels(&self, sides: &mut Sides, kernel: &[Side]) -> [Side; 2] {
        let grouped = sides.mul(kernel[1], self.groups.into());
        if self.is_transposed() { [kernel[0], grouped] } else { [grouped, kernel[0]] }
    }
}

pub fn convolve(
    graph: &mut Graph,
    x: Value,
    kernel: Value,
    bias: Option<Value>,
    filter: Filter,
) -> Result<Value> {
    let inputs: Vec<Value> = [x, kernel].into_iter().chain(bias).collect();
    graph.require_floats(&inputs)?;
    let shape = convolved_shape(graph, x, kernel, &filter)?;
    let bias_shape = bias.map_or(vec![shape[1]], |bias| graph.shape(bias));
    ensure!(
        graph.sides.may_match(&bias_shape, &shape[1..2]),
        Invalid,
        "the bias does not suit the kernel {}",
        graph.show(kernel)
    );
    let fused = Fused { bias: bias.map(|_| 2), ..Fused::default() };
    graph.add(Convolution { filter, fused }, &inputs, ElementType::F32, shape)
}

/// Checks the operands too, but for their types.
pub fn convolved_shape(graph: &mut Graph, x: Value, kernel: Value, filter: &Filter) -> Result<Shape> {
    let image = graph.shape(x);
    let weights = graph.shape(kernel);
    let misfit = |graph: &Graph| {
        format!(
            "the kernel {} in {} groups does not suit the input {}",
            graph.show(kernel),
            filter.groups,
            graph.show(x)
        )
    };
    ensure!(image.len() == weights.len() && image.len() > 2, Invalid, "{}", misfit(graph));
    ensure!(image.len() <= 5, Unsupported, "it has more than three spatial axes");
    let lens =
        [filter.stride.len(), filter.dilation.len(), filter.padding_before.len(), filter.padding_after.len()];
    let has_lists = lens
        .into_iter()
        .chain(filter.output_padding.as_ref().map(Vec::len))
        .all(|len| len == image.len() - 2);
    ensure!(
        has_lists && !filter.stride.contains(&0),
        Invalid,
        "its strides or paddings do not suit {}",
        graph.show(x)
    );
    let [input_channels, output_channels] = filter.channels(&mut graph.sides, &weights);
    let is_divided =
        filter.groups > 0 && weights[0].as_size().is_none_or(|count| count.is_multiple_of(filter.groups));
    ensure!(is_divided && graph.sides.may_be_equal(input_channels, image[1]), Invalid, "{}", misfit(graph));
    let mut shape = vec![image[0], output_channels];
    for axis in 0..image.len() - 2 {
        let side = filter.output_side(&mut graph.sides, axis, image[2 + axis], weights[2 + axis]);
        shape.push(side.ok_or_else(|| crate::graph::refusal!(Invalid, "{}", misfit(graph)))?);
    }
    Ok(shape)
}

impl Convolution {
    fn describe(&self, planner: &Planner, node: &Node) -> Result<Conv> {
        let Filter { groups, stride, dilation, padding_before, padding_after, output_padding } = &self.filter;
        let sizes = |sides: &[Side]| sides.iter().map(|&side| planner.size(side)).collect::<Result<Vec<_>>>();
        let input = planner.shape(node.inputs[0])?;
        let conv = Conv::new(
            input[1],
            planner.shape(node.value)?[1],
            &input[2..],
            &planner.shape(node.inputs[1])?[2..],
        )
        .batch_size(input[0])
        .groups(*groups)
        .stride(stride)
        .dilation(dilation)
        .padding(&sizes(padding_before)?)
        .padding_after(&sizes(padding_after)?)
        .plain_sums(planner.graph.precision == Precision::PlainSums)
        .reduced_precision(planner.graph.precision == Precision::Reduced);
        output_padding.as_ref().map_or(Ok(conv), |padding| Ok(conv.transposed(&sizes(padding)?)))
    }
}

/// Whether it has so few inputs that turning their planes into pixels would take long, and gain nothing.
fn is_first_layer(conv: &Conv) -> bool {
    const MAX_INPUTS: usize = 4;
    conv.input_channels <= MAX_INPUTS && conv.groups == 1 && !conv.is_transposed
}

/// Gives the input and the result their places, and tells `conv` their layout.
fn lay_out(planner: &mut Planner, node: &Node, conv: &mut Conv) -> Result<[Tensor; 2]> {
    let x = node.inputs[0];
    let rank = planner.graph.rank(x);
    if !planner.wants_channels_last(x)? {
        return Ok([planner.row_major(x)?, planner.dense_result(node.value, &row_major(rank))?]);
    }
    let given = planner.tensor(x)?;
    conv.changes_layout = is_first_layer(conv) && !given.has_pixels() && given.is_dense_in(&row_major(rank));
    let input = if conv.changes_layout {
        given
    } else {
        planner.suited(x, &channels_last(rank), Tensor::has_pixels)?
    };
    let result = planner.result(node.value, &channels_last(rank), Tensor::has_pixels)?;
    let gap = |tensor: &Tensor| tensor.pixel_stride().map_or(0, |stride| stride - tensor.shape[1]);
    conv.layout = Layout::ChannelsLast;
    conv.gaps = Gaps { input: gap(&input), output: gap(&result) };
    Ok([input, result])
}

impl Operator for Convolution {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let mut conv = self.describe(planner, node)?;
        // Sums of huge settings may have wrapped.
        let outputs = conv.output_size(&conv.engine()?);
        ensure!(
            outputs[..conv.rank] == planner.shape(node.value)?[2..],
            Invalid,
            "a convolution's settings are too large"
        );
        let [input, result] = lay_out(planner, node, &mut conv)?;
        let kernel = node.inputs[1];
        let mut reads = vec![input];
        let is_prepared = planner.graph.origin(kernel).is_steady() && !is_better_left_raw(planner, node)?;
        if !is_prepared {
            reads.push(live::place_kernel(planner, kernel, &mut conv)?);
        }
        let (fused, late_residual) = self.fused.plan(planner, node, &result, &mut reads)?;
        if is_prepared {
            let weights = prepared(planner, node, &conv)?;
            add_prepared_step(planner, &conv, weights, fused, &reads, result)?;
        } else {
            LiveStep::new(planner.context, &conv, fused, result)?.add(planner, &conv, &reads);
        }
        late_residual.into_iter().for_each(|late| late.add_to(planner, &result));
        planner.count_convolution();
        Ok(())
    }

    fn origin(&self) -> Origin {
        self.filter.origin()
    }
}

/// Whether it is a large kernel for signals of any length. Such a one is soon transformed in each run, while keeping it
/// for each class of length would take several times its memory.
fn is_better_left_raw(planner: &Planner, node: &Node) -> Result<bool> {
    const MIN_WEIGHTS: usize = 1 << 18;
    let has_free_length =
        matches!(planner.graph.type_of(node.inputs[0]).shape[..], [_, _, len] if len.fixed().is_none());
    let kernel = planner.shape(node.inputs[1])?;
    let is_large = kernel[2] > 1 && kernel.iter().product::<usize>() >= MIN_WEIGHTS;
    Ok(has_free_length && is_large && planner.graph.precision != Precision::Reduced)
}

fn add_prepared_step(
    planner: &mut Planner,
    conv: &Conv,
    weights: Arc<Weights>,
    fused: Fused,
    reads: &[Tensor],
    result: Tensor,
) -> Result<()> {
    let plan = weights.plan(planner.context, &conv.engine()?)?;
    let schedule = plan.schedule(planner.context, Some(&weights));
    let need = schedule.need();
    let methods = if planner.has_names() { schedule.to_string() } else { String::new() };
    planner
        .step("convolution", reads, &[result], need, move |frame| {
            let schedule = plan.schedule(frame.context, Some(&weights));
            plan.run(
                &schedule,
                [frame.input(0), weights.raw()],
                fused.epilogue(frame),
                frame.output(0),
                frame.workspace,
            )
        })
        .detail(format_args!("{conv} algorithm={methods}"));
    Ok(())
}

#[derive(Hash)]
struct PreparedKernel {
    kernel: Fingerprint,
    groups: usize,
    precision: Precision,
    forms: FormsKey,
}

impl Key for PreparedKernel {
    type Made = Weights;
}

/// The kernel in the form that suits a typical size of this one's class. So it does not depend on earlier runs.
fn prepared(planner: &Planner, node: &Node, conv: &Conv) -> Result<Arc<Weights>> {
    let (class, typical) = classify(conv, &planner.graph.type_of(node.inputs[0]).shape);
    let kernel = node.inputs[1];
    planner.keep(node.value, class, || {
        let engine = typical.engine()?;
        let forms = Weights::forms(planner.context, &engine);
        let key = PreparedKernel {
            kernel: planner.graph.fingerprint(kernel),
            groups: conv.groups,
            precision: planner.graph.precision,
            forms,
        };
        planner.request.store.get_or_make(&key, || {
            let raw = planner.folded(kernel)?;
            Ok(Weights::new(planner.context, &engine, raw.src(), || Ok(raw.clone()))?.0)
        })
    })
}

/// A number for the class of a layer's size, and a typical layer of that class. A fixed side stands for itself.
fn classify(conv: &Conv, input: &[Side]) -> (usize, Conv) {
    /// For signals, images and volumes: a small, a middling and a large side.
    const TYPICAL_SIDES: [[usize; 3]; 3] = [[24, 192, 2048], [6, 18, 56], [4, 10, 28]];
    let choices = TYPICAL_SIDES[conv.rank - 1];
    let mut typical = Conv { batch_size: input[0].as_size().unwrap_or(1), gaps: Gaps::default(), ..*conv };
    let mut class = usize::from(conv.layout == Layout::ChannelsLast) + usize::from(conv.changes_layout);
    for axis in (0..conv.rank).filter(|axis| input[2 + axis].fixed().is_none()) {
        let squared = conv.input_size[axis].saturating_mul(conv.input_size[axis]);
        let choice = choices.windows(2).filter(|pair| squared > pair[0] * pair[1]).count();
        let reach = (conv.kernel_size[axis] - 1) * conv.dilation[axis] + 1;
        // A padding may differ within a class, so the typical layer has none.
        typical.input_size[axis] =
            if conv.is_transposed { choices[choice] } else { choices[choice] + reach - 1 };
        typical.padding_before[axis] = 0;
        typical.padding_after[axis] = 0;
        typical.output_padding[axis] = 0;
        class = class * choices.len() + choice;
    }
    (class, typical)
}
