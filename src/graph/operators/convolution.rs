//! Convolution. A kernel that may change is read where it lies in each run, and a steady one is prepared once.

use super::{Fused, Operator};
use crate::graph::lowering::Lowering;
use crate::graph::store::key_of;
use crate::graph::tensor::{Tensor, channels_last, row_major};
use crate::graph::{ElementType, Graph, Precision, Result, Value, ensure};
use crate::layers::convolution::{Engine, Gaps, OutputPlan, Weights};
use crate::{Conv, Layout};
use std::sync::Arc;

/// All about a convolution that its tensors do not tell. Each list has a number for each axis.
#[derive(Clone, Debug)]
pub struct Filter {
    pub groups: usize,
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
    pub padding: [Vec<usize>; 2],
    /// Only a transposed layer has it.
    pub output_padding: Option<Vec<usize>>,
}

impl Graph {
    pub fn convolve(
        &mut self,
        x: Value,
        kernel: Value,
        bias: Option<Value>,
        filter: &Filter,
    ) -> Result<Value> {
        let inputs: Vec<Value> = [x, kernel].into_iter().chain(bias).collect();
        self.require_floats(&inputs)?;
        let (shape, weights, groups) = (self.shape(x), self.shape(kernel), filter.groups);
        ensure!(
            shape.len() == weights.len() && shape.len() > 2,
            Invalid,
            "the kernel {weights:?} does not suit the input {shape:?}"
        );
        ensure!(shape.len() <= 5, Unsupported, "it has more than three spatial axes");
        let mut channels = [weights[1].saturating_mul(groups), weights[0]];
        if filter.output_padding.is_some() {
            channels.reverse();
        }
        ensure!(
            channels[0] == shape[1],
            Invalid,
            "the kernel {weights:?} in {groups} groups does not suit the input {shape:?}"
        );
        ensure!(
            bias.is_none_or(|bias| self.shape(bias) == [channels[1]]),
            Invalid,
            "the bias does not suit the kernel {weights:?}"
        );
        let conv = Conv::new(channels[0], channels[1], &shape[2..], &weights[2..])
            .batch_size(shape[0].max(1))
            .groups(groups)
            .stride(&filter.stride)
            .dilation(&filter.dilation)
            .padding(&filter.padding[0])
            .padding_after(&filter.padding[1])
            .plain_sums(self.precision == Precision::PlainSums)
            .reduced_precision(self.precision == Precision::Reduced);
        let conv = filter.output_padding.as_ref().map_or(conv, |padding| conv.transposed(padding));
        let shape = [&[shape[0], channels[1]], &conv.output_size(&conv.engine()?)[..conv.rank]].concat();
        let fused = Fused { bias: bias.map(|_| 2), ..Fused::default() };
        self.push(Operator::Convolution(conv, fused), &inputs, &shape, ElementType::F32)
    }
}

impl Lowering<'_> {
    pub(super) fn convolution(&mut self, value: Value, mut conv: Conv, fused: &Fused) -> Result<Tensor> {
        let node = &self.graph.nodes[value];
        let (x, kernel, rank) = (node.inputs[0], node.inputs[1], node.shape.len());
        let (input, result) = if self.wants_channels_last(x)? {
            let (order, has_pixels) =
                (channels_last(rank), |tensor: &Tensor| tensor.pixel_stride().is_some());
            let (input, result) =
                (self.suited(x, &order, has_pixels)?, self.result(value, &order, has_pixels));
            let gap = |tensor: &Tensor| tensor.pixel_stride().map_or(0, |stride| stride - tensor.shape[1]);
            (conv.layout, conv.gaps) =
                (Layout::ChannelsLast, Gaps { input: gap(&input), output: gap(&result) });
            (input, result)
        } else {
            (self.dense(x, &row_major(rank))?, self.dense_result(value, &row_major(rank)))
        };
        let mut reads = vec![input];
        let (plan, weights) =
            if let Some(key) = self.keys.of(kernel) {
                let any_size = Conv { batch_size: 0, input_size: [0; _], gaps: Gaps::default(), ..conv };
                self.prepare(kernel, key_of(&(key, any_size)), &conv.engine()?)
                    .map(|(plan, weights)| (plan, Some(weights)))?
            } else {
                let (first, last) = (row_major(rank), channels_last(rank));
                reads.push(self.suited(kernel, &first, |tensor| {
                    tensor.is_dense_in(&first) || tensor.is_dense_in(&last)
                })?);
                conv.kernel_layout =
                    if reads[1].is_dense_in(&first) { Layout::ChannelsFirst } else { Layout::ChannelsLast };
                (OutputPlan::for_raw_kernel(self.context, &conv.engine()?)?, None)
            };
        let schedule = plan.schedule(self.context, weights.as_deref());
        let (name, need) = (format!("convolution {conv} algorithm={schedule}"), schedule.need());
        self.program.convolutions += 1;
        self.with_epilogue(value, fused, reads, &result, |lowering, reads, fused| {
            lowering.step(name, reads, &result, need, move |run| {
                let kernel = weights.as_deref().map_or_else(|| run.input(1), Weights::raw);
                let schedule = plan.schedule(run.context, weights.as_deref());
                plan.run(&schedule, [run.input(0), kernel], fused.epilogue(run), run.result, run.workspace)
            });
            Ok(())
        })?;
        Ok(result)
    }

    fn prepare(&mut self, kernel: Value, key: u64, engine: &Engine) -> Result<(OutputPlan, Arc<Weights>)> {
        let mut first_plan = None;
        let weights = self.store.get_or_make(key, || {
            let raw = self.folded(kernel)?;
            let (weights, plan) = Weights::new(self.context, engine, raw.src(), || Ok(raw.clone()))?;
            first_plan = Some(plan);
            Ok(Arc::new(weights))
        })?;
        self.program.shared.push(weights.clone());
        Ok((first_plan.map_or_else(|| weights.plan(self.context, engine), Ok)?, weights))
    }
}
