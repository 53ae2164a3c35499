//! A convolution that reads its kernel where it lies, as it must if that may change from run to run.
//!
//! A scale, as from a batch norm, is cheapest inside the kernel and the bias. That is only safe for learned weights and
//! moderate factors, so each run looks at them first.

use crate::graph::operators::Fused;
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::{Tensor, channels_last, row_major};
use crate::graph::run::Frame;
use crate::graph::{MAX_RANK, Result, Value};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::loops::Loops;
use crate::kernels::sample::weigh;
use crate::layers::convolution::{OutputPlan, is_hand_made_weight};
use crate::runtime::{Context, Need};
use crate::simd::{Dst, LINE_FLOATS, Src};
use crate::{Conv, Error, Layout};

/// A weight or a bias that is multiplied by such a factor stays far from the ends of a float's range.
pub fn is_moderate(factor: f32) -> bool {
    (1e-20..1e6).contains(&factor.abs())
}

/// Tells `conv` how the kernel lies.
pub fn place_kernel(planner: &mut Planner, kernel: Value, conv: &mut Conv) -> Result<Tensor> {
    let planar = row_major(conv.rank + 2);
    let last = channels_last(conv.rank + 2);
    let tensor =
        planner.suited(kernel, &planar, |tensor| tensor.is_dense_in(&planar) || tensor.is_dense_in(&last))?;
    conv.kernel_layout =
        if tensor.is_dense_in(&planar) { Layout::ChannelsFirst } else { Layout::ChannelsLast };
    Ok(tensor)
}

pub struct LiveStep {
    plan: OutputPlan,
    fused: Fused,
    result: Tensor,
    /// Zero unless scaling the kernel is less work than scaling the output.
    scaled_kernel_floats: usize,
}

impl LiveStep {
    pub fn new(context: &Context, conv: &Conv, fused: Fused, result: Tensor) -> Result<Self> {
        let engine = conv.engine()?;
        let [_, kernel_floats, _] = engine.lens();
        // The matrix product's kernel scales its sums for free.
        let is_less_work = conv.kernel_size != [1; _] && 4 * kernel_floats < result.volume();
        let scales_kernel = fused.scale.is_some() && is_less_work && !conv.is_transposed;
        let plan = OutputPlan::for_raw_kernel(context, &engine)?;
        Ok(Self { plan, fused, result, scaled_kernel_floats: if scales_kernel { kernel_floats } else { 0 } })
    }

    /// It reads the input, the kernel and the fused terms.
    pub fn add(self, planner: &mut Planner, conv: &Conv, reads: &[Tensor]) {
        let schedule = self.plan.schedule(planner.context, None);
        let methods = if planner.has_names() { schedule.to_string() } else { String::new() };
        let need = schedule.need();
        let need = Need { shared: need.shared + self.own_floats() * size_of::<f32>(), ..need };
        let result = self.result;
        planner
            .step("convolution", reads, &[result], need, move |frame| self.run(frame))
            .detail(format_args!("{conv} algorithm={methods}"));
    }

    /// For the scaled bias and the scaled kernel.
    fn own_floats(&self) -> usize {
        (self.result.shape[1] + self.scaled_kernel_floats).next_multiple_of(LINE_FLOATS)
    }

    fn run(&self, frame: &Frame) -> std::result::Result<(), Error> {
        let mut workspace = frame.workspace;
        let own = workspace.take(self.own_floats());
        let schedule = self.plan.schedule(frame.context, None);
        let convolve = |kernel: Src, epilogue: Epilogue| {
            self.plan.run(&schedule, [frame.input(0), kernel], epilogue, frame.output(0), workspace)
        };
        let kernel: Src = frame.input(1);
        let epilogue = self.fused.epilogue(frame);
        let offset = self.fused.offset.map(|index| frame.input(index));
        let is_learned = || !(0..kernel.len()).all(|index| is_hand_made_weight(kernel.get(index)));
        let may_move =
            |scale: &Src| (0..scale.len()).all(|channel| is_moderate(scale.get(channel))) && is_learned();
        let wants_to_move = offset.is_some() || self.scaled_kernel_floats > 0;
        if let Some(scale) = epilogue.scale.filter(|scale| wants_to_move && may_move(scale)) {
            let bias = offset
                .map(|offset| scaled_bias(offset, scale, epilogue.bias, own.skip(self.scaled_kernel_floats)));
            let epilogue = Epilogue { bias: bias.or(epilogue.bias), ..epilogue };
            if self.scaled_kernel_floats == 0 {
                return convolve(kernel, epilogue);
            }
            let filter = kernel.len() / scale.len();
            for channel in 0..scale.len() {
                weigh(
                    frame.context.isa,
                    scale.get(channel),
                    kernel.skip(channel * filter),
                    own.part(channel * filter, filter),
                    false,
                );
            }
            return convolve(own.src().part(0, kernel.len()), Epilogue { scale: None, ..epilogue });
        }
        if offset.is_none() {
            return convolve(kernel, epilogue);
        }
        convolve(kernel, Epilogue { bias: offset, ..Epilogue::default() })?;
        epilogue.apply(frame.context.isa, self.result_loops(), frame.output(0));
        Ok(())
    }

    /// They count the channels as they go through the result.
    fn result_loops(&self) -> Loops {
        let sides: [usize; MAX_RANK] =
            std::array::from_fn(|axis| self.result.shape.get(axis).copied().unwrap_or(1));
        let channels = std::array::from_fn(|axis| usize::from(axis == 1));
        Loops::new(sides, [channels, self.result.strides.into_inner()], |each| each.to)
    }
}

fn scaled_bias<'a>(offset: Src, scale: Src, bias: Option<Src>, to: Dst<'a>) -> Src<'a> {
    for channel in 0..scale.len() {
        to.set(
            channel,
            offset.get(channel) * scale.get(channel) + bias.map_or(0.0, |bias| bias.get(channel)),
        );
    }
    to.src().part(0, scale.len())
}
