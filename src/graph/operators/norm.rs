//! Layer norm is a step of its own. The others are statistics and elementwise arithmetic, which the passes then fuse.

use super::Operator;
use crate::graph::lowering::Lowering;
use crate::graph::tensor::Tensor;
use crate::graph::{ElementType, Graph, Result, Value, ensure, volume};
use crate::kernels::norm::RowNorm;
use crate::layers::elementwise::Operation::{Add, Div, Mul, Sqrt, Sub};
use crate::layers::norm::layer_norm;

impl Graph {
    fn or_filled(&mut self, value: Option<Value>, shape: &[usize], fill: i64) -> Result<Value> {
        match value {
            Some(value) => self.expand(value, shape),
            None => self.filled(ElementType::F32, shape, fill),
        }
    }

    /// Over the axes from `axis` on, to whose shape the scale and the shift broadcast.
    pub fn layer_norm(
        &mut self,
        x: Value,
        axis: usize,
        [scale, shift]: [Option<Value>; 2],
        epsilon: f32,
    ) -> Result<Value> {
        self.require_axis(x, axis)?;
        let shape = self.shape(x).to_vec();
        let rows = [&shape[..axis], &[volume(&shape[axis..])]].concat();
        let mut inputs = [
            self.reshape(x, &rows)?,
            self.or_filled(scale, &shape[axis..], 1)?,
            self.or_filled(shift, &shape[axis..], 0)?,
        ];
        self.require_floats(&inputs)?;
        for input in &mut inputs[1..] {
            *input = self.reshape(*input, &rows[axis..])?;
        }
        let result = self.push(Operator::LayerNorm { epsilon }, &inputs, &rows, ElementType::F32)?;
        self.reshape(result, &shape)
    }

    /// `scale / √(variance + epsilon)`.
    fn norm_factor(&mut self, scale: Value, variance: Value, epsilon: f32) -> Result<Value> {
        let variance = self.apply_to_scalar(Add, variance, epsilon)?;
        let deviation = self.apply(Sqrt, &[variance])?;
        self.apply(Div, &[scale, deviation])
    }

    /// With given statistics. Each list has a value for each channel.
    pub fn batch_norm(
        &mut self,
        x: Value,
        [scale, shift]: [Option<Value>; 2],
        [mean, variance]: [Value; 2],
        epsilon: f32,
    ) -> Result<Value> {
        self.require_axis(x, 1)?;
        let (channels, rank) = ([self.shape(x)[1]], self.rank(x));
        let fits = [scale, shift, Some(mean), Some(variance)]
            .into_iter()
            .flatten()
            .all(|list| self.shape(list) == channels);
        ensure!(fits, Invalid, "its statistics do not suit {:?}", self.shape(x));
        let (scale, shift) = (self.or_filled(scale, &channels, 1)?, self.or_filled(shift, &channels, 0)?);
        let factor = self.norm_factor(scale, variance, epsilon)?;
        let offset = self.apply(Mul, &[mean, factor])?;
        let shift = self.apply(Sub, &[shift, offset])?;
        let (factor, shift) = (self.along_channels(factor, rank)?, self.along_channels(shift, rank)?);
        let scaled = self.apply(Mul, &[x, factor])?;
        self.apply(Add, &[scaled, shift])
    }

    /// The scale and the shift have a value for each channel, or for each group.
    pub fn group_norm(
        &mut self,
        x: Value,
        groups: usize,
        [scale, shift]: [Option<Value>; 2],
        epsilon: f32,
    ) -> Result<Value> {
        self.require_axis(x, 1)?;
        let (rank, batch, channels) = (self.rank(x), self.shape(x)[0], self.shape(x)[1]);
        ensure!(
            groups > 0 && channels.is_multiple_of(groups),
            Invalid,
            "{groups} groups do not divide {channels} channels"
        );
        // Statistics of each channel first, because that suits either layout.
        let (spatial, grouped): (Vec<usize>, _) = ((2..rank).collect(), [batch, groups, channels / groups]);
        let means = self.mean(x, &spatial)?;
        let (each_channel, variances) = (self.shape(means).to_vec(), self.variance(x, means, &spatial)?);
        let (means, variances) = (self.reshape(means, &grouped)?, self.reshape(variances, &grouped)?);
        let mean = self.mean(means, &[2])?;
        let (within, between) = (self.mean(variances, &[2])?, self.variance(means, mean, &[2])?);
        let variance = self.apply(Add, &[within, between])?;
        let mut affine = [0; 2];
        for (term, (given, fill)) in affine.iter_mut().zip([(scale, 1), (shift, 0)]) {
            let given =
                given.map(|list| self.reshape(list, &[groups, self.volume(list) / groups])).transpose()?;
            *term = self.or_filled(given, &grouped, fill)?;
        }
        let mut terms =
            [(Sub, mean), (Mul, self.norm_factor(affine[0], variance, epsilon)?), (Add, affine[1])]
                .into_iter();
        terms.try_fold(x, |x, (operation, term)| {
            let term = self.expand(term, &grouped)?;
            let term = self.reshape(term, &each_channel)?;
            self.apply(operation, &[x, term])
        })
    }
}

impl Lowering<'_> {
    pub(super) fn layer_norm(&mut self, value: Value, epsilon: f32) -> Result<Tensor> {
        let node = &self.graph.nodes[value];
        let (last, mut order) = (node.shape.len() - 1, self.operand(value, 0)?.order());
        order.sort_by_key(|&axis| axis == last);
        let reads = [
            self.dense(node.inputs[0], &order)?,
            self.dense(node.inputs[1], &[0])?,
            self.dense(node.inputs[2], &[0])?,
        ];
        let (result, len) = (self.dense_result(value, &order), node.shape[last]);
        let step = self.step(
            "layer norm",
            &reads.each_ref(),
            &result,
            self.threads_for(result.volume()),
            move |run| {
                layer_norm(
                    run.context,
                    &RowNorm { len, epsilon, scale: run.input(1), shift: run.input(2) },
                    run.input(0),
                    run.result,
                );
                Ok(())
            },
        );
        step.may_replace.extend(reads[1..].iter().all(|other| other.buffer != reads[0].buffer).then_some(0));
        Ok(result)
    }
}
