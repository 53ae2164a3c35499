//! Maximum and average pooling.

use super::Operator;
use crate::graph::lowering::Lowering;
use crate::graph::tensor::{Tensor, channels_last, row_major};
use crate::graph::{ElementType, Graph, Result, Value, ensure};
use crate::layers::pooling::{Pool, PoolWindow};

impl Graph {
    pub fn max_pool(&mut self, x: Value, windows: &[PoolWindow]) -> Result<Value> {
        self.pool(x, |size| Pool::max(windows, size))
    }

    pub fn average_pool(&mut self, x: Value, windows: &[PoolWindow]) -> Result<Value> {
        self.pool(x, |size| Pool::average(windows, size))
    }

    fn pool(
        &mut self,
        x: Value,
        layer: impl Fn(&[usize]) -> std::result::Result<Pool, crate::Error>,
    ) -> Result<Value> {
        self.require_floats(&[x])?;
        self.require_axis(x, 2)?;
        ensure!(self.rank(x) <= 5, Unsupported, "it has more than three spatial axes");
        let (outer, size) = self.shape(x).split_at(2);
        let pool = layer(size)?;
        self.push(Operator::Pool(pool), &[x], &[outer, &pool.output_size()].concat(), ElementType::F32)
    }
}

impl Lowering<'_> {
    pub(super) fn pool(&mut self, value: Value, pool: Pool) -> Result<Tensor> {
        let node = &self.graph.nodes[value];
        let (x, rank, outer) = (node.inputs[0], node.shape.len(), [node.shape[0], node.shape[1]]);
        let is_planar = !self.is_channels_last(x)?;
        if let Some(planar) = pool.planar(outer[0] * outer[1]).filter(|_| is_planar) {
            let (input, result) =
                (self.dense(x, &row_major(rank))?, self.dense_result(value, &row_major(rank)));
            self.step("pool", &[&input], &result, planar.need(self.context), move |run| {
                planar.run(run.context, run.input(0), run.result, run.workspace)
            });
            return Ok(result);
        }
        let (order, has_pixels) = (channels_last(rank), |tensor: &Tensor| tensor.pixel_stride().is_some());
        let (input, result) = (self.suited(x, &order, has_pixels)?, self.result(value, &order, has_pixels));
        let strides = [&input, &result].map(|tensor| tensor.pixel_stride().unwrap_or(outer[1]));
        self.step("pool channels-last", &[&input], &result, self.threads_for(input.volume()), move |run| {
            pool.run_on_pixels(run.context, outer, (run.input(0), strides[0]), (run.result, strides[1]));
            Ok(())
        });
        Ok(result)
    }
}
