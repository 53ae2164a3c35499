//! Picks elements by their indices.

use super::Operator;
use crate::graph::elements::integer_at;
use crate::graph::lowering::Lowering;
use crate::graph::tensor::{Tensor, row_major_strides};
use crate::graph::{ElementType, Graph, Result, Value, ensure, volume};
use crate::layers::elementwise::Operation::{Add, Mul};
use crate::layers::sample::Sample;

impl Graph {
    /// The axes of `indices` take the place of `axis`. With `counts_back`, negative ones count from its end.
    pub fn gather(&mut self, x: Value, axis: usize, indices: Value, counts_back: bool) -> Result<Value> {
        self.require_axis(x, axis)?;
        let (old, side) = (self.shape(x), self.shape(x)[axis]);
        let shape = [&old[..axis], self.shape(indices), &old[axis + 1..]].concat();
        let is_one_constant =
            self.volume(indices) == 1 && self.element(indices).is_integer() && self.is_known(indices);
        let picked = if is_one_constant {
            let index = self.known_integers(indices)?[0];
            let index = usize::try_from(if index < 0 && counts_back { index + side as i64 } else { index });
            self.slice(x, axis, index.unwrap_or(usize::MAX), 1, 1)?
        } else {
            let indices = self.checked_indices(indices, side, counts_back)?;
            self.sample(x, axis, &[indices], 1)?
        };
        self.reshape(picked, &shape)
    }

    /// `tables` are indices that lie inside the axis, and with several taps their weights.
    pub(super) fn sample(&mut self, x: Value, axis: usize, tables: &[Value], taps: usize) -> Result<Value> {
        let (mut inputs, mut shape) = (vec![x], self.shape(x).to_vec());
        for &table in tables {
            inputs.push(self.reshape(table, &[self.volume(table)])?);
        }
        let len = self.volume(tables[0]) / taps;
        ensure!(
            std::mem::replace(&mut shape[axis], len) > 0 || len == 0,
            Invalid,
            "it picks from an empty axis"
        );
        self.push(Operator::Gather { axis, taps }, &inputs, &shape, self.element(x))
    }

    /// Output `i` along the axis is the input at `index(i)`, which lies inside it.
    pub fn take(
        &mut self,
        x: Value,
        axis: usize,
        len: usize,
        index: impl Fn(usize) -> usize,
    ) -> Result<Value> {
        let indices = self.integers(ElementType::I64, &[len], |output| index(output) as i64)?;
        self.sample(x, axis, &[indices], 1)
    }

    /// Picks from the first axes of `x`, with a tensor of indices for each. Those broadcast, and `None` stands for
    /// each element's own place along that axis of their `shape`.
    pub fn index(
        &mut self,
        x: Value,
        indices: &[Option<Value>],
        shape: &[usize],
        counts_back: bool,
    ) -> Result<Value> {
        ensure!(
            indices.len() <= self.rank(x),
            Invalid,
            "it has more indices than {:?} has axes",
            self.shape(x)
        );
        let sides = self.shape(x).to_vec();
        let (indexed, rest) = sides.split_at(indices.len());
        let mut flat = self.filled(ElementType::I64, shape, 0)?;
        for (axis, (given, stride)) in indices.iter().zip(row_major_strides(indexed)).enumerate() {
            let own = match *given {
                Some(given) => self.checked_indices(given, indexed[axis], counts_back)?,
                None => {
                    ensure!(
                        axis < shape.len() && shape[axis] <= indexed[axis],
                        Invalid,
                        "its indices {shape:?} do not suit {sides:?}"
                    );
                    let along: Vec<usize> = (axis..shape.len())
                        .map(|other| if other == axis { shape[axis] } else { 1 })
                        .collect();
                    self.integers(ElementType::I64, &along, |place| place as i64)?
                }
            };
            let stride = self.filled(ElementType::I64, &[], stride as i64)?;
            let own = self.apply(Mul, &[own, stride])?;
            flat = self.apply(Add, &[flat, own])?;
        }
        let rows = self.reshape(x, &[volume(indexed), volume(rest)])?;
        let picked = self.sample(rows, 0, &[flat], 1)?;
        self.reshape(picked, &[shape, rest].concat())
    }

    /// Each element of the result comes from its own place, but for its index along `axis`.
    pub fn gather_elements(
        &mut self,
        x: Value,
        axis: usize,
        indices: Value,
        counts_back: bool,
    ) -> Result<Value> {
        self.require_axis(x, axis)?;
        ensure!(self.rank(indices) == self.rank(x), Invalid, "its indices have another rank than its data");
        let all: Vec<_> = (0..self.rank(x)).map(|other| (other == axis).then_some(indices)).collect();
        self.index(x, &all, &self.nodes[indices].shape.clone(), counts_back)
    }
}

impl Lowering<'_> {
    pub(super) fn gather(&mut self, value: Value, axis: usize, taps: usize) -> Result<Tensor> {
        let node = &self.graph.nodes[value];
        let (input, order, [outer, len, inner]) = self.around(node.inputs[0], &[axis])?;
        let (indices, weights) =
            (self.dense(node.inputs[1], &[0])?, self.dense(node.inputs[node.inputs.len() - 1], &[0])?);
        let result = self.dense_result(value, &order);
        let layer =
            Sample { sides: [outer, len, inner * node.element.words()], outputs: node.shape[axis], taps };
        let name = format!("gather axis={axis} taps={taps}");
        self.step(
            name,
            &[&input, &indices, &weights],
            &result,
            self.threads_for(result.volume() / 4),
            move |run| {
                let indices = run.input(1);
                layer.run(
                    run.context,
                    run.input(0),
                    |tap| integer_at(indices, tap) as usize,
                    run.input(2),
                    run.result,
                );
                Ok(())
            },
        );
        Ok(result)
    }
}
