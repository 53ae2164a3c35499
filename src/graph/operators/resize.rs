//! Resizing goes axis by axis, through tables that the front end's own formula fills.

use crate::graph::{ElementType, Graph, MAX_RANK, Result, Value, checked_volume, ensure};

impl Graph {
    /// Along each axis, output `i` is the input at `source(axis, i)`, or the nearest one that there is.
    pub fn resize_nearest(
        &mut self,
        mut x: Value,
        shape: &[usize],
        source: impl Fn(usize, usize) -> i64,
    ) -> Result<Value> {
        ensure!(
            shape.len() == self.rank(x) && self.volume(x) > 0,
            Invalid,
            "{:?} cannot be resized to {shape:?}",
            self.shape(x)
        );
        checked_volume(shape)?;
        // Whole repeats along any axes are one copy.
        let (mut split, mut repeated) = (Vec::new(), Vec::new());
        for (axis, &len) in shape.iter().enumerate() {
            let side = self.shape(x)[axis];
            let (index, factor) =
                (|output| source(axis, output).clamp(0, side as i64 - 1) as usize, len / side);
            let has_room = factor == 1 || split.len() + shape.len() - axis < MAX_RANK;
            if has_room && factor * side == len && (0..len).all(|output| index(output) == output / factor) {
                split.extend([side].into_iter().chain((factor != 1).then_some(1)));
                repeated.extend([side].into_iter().chain((factor != 1).then_some(factor)));
            } else {
                x = self.take(x, axis, len, index)?;
                split.push(len);
                repeated.push(len);
            }
        }
        let split = self.reshape(x, &split)?;
        let repeated = self.expand(split, &repeated)?;
        self.reshape(repeated, shape)
    }

    /// `tap(output, number)` gives an input and its weight. An input outside the axis stands for the nearest one.
    pub fn resize_weighted(
        &mut self,
        x: Value,
        axis: usize,
        [len, taps]: [usize; 2],
        tap: impl Fn(usize, usize) -> (i64, f32),
    ) -> Result<Value> {
        self.require_axis(x, axis)?;
        self.require_floats(&[x])?;
        let last = self.shape(x)[axis].saturating_sub(1) as i64;
        let indices = self.integers(ElementType::I64, &[len, taps], |index| {
            tap(index / taps, index % taps).0.clamp(0, last)
        })?;
        let weights = self.floats(&[len, taps], |index| tap(index / taps, index % taps).1)?;
        self.sample(x, axis, &[indices, weights], taps)
    }
}
