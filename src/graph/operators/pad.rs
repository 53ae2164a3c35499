//! Padding is a concatenation with the edges.

use crate::graph::{Graph, Result, Value, ensure};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PadMode {
    /// With this value, which has one element.
    Constant(Value),
    /// Mirrors the inputs about the first and the last.
    Reflect,
    Replicate,
    Wrap,
}

impl Graph {
    /// For each axis, the elements to add before and after it. Negative amounts cut.
    pub fn pad(&mut self, mut x: Value, amounts: &[[i64; 2]], mode: PadMode) -> Result<Value> {
        ensure!(amounts.len() == self.rank(x), Invalid, "its amounts do not suit {:?}", self.shape(x));
        // Outer axes last, so that their edges are whole rows.
        for (axis, amounts) in amounts.iter().enumerate().rev() {
            let size = |amount: i64| usize::try_from(amount.max(0)).unwrap_or(usize::MAX);
            let cuts = amounts.map(|amount| size(amount.saturating_neg()));
            let side = self.shape(x)[axis].checked_sub(cuts[0].saturating_add(cuts[1]));
            ensure!(side.is_some(), Unsupported, "it cuts more than axis {axis} of {:?} has", self.shape(x));
            x = self.slice(x, axis, cuts[0], side.unwrap_or(0), 1)?;
            let [before, after] = amounts.map(size);
            let edges = [
                self.edge(x, axis, amounts[0].saturating_neg(), before, mode)?,
                self.edge(x, axis, self.shape(x)[axis] as i64, after, mode)?,
            ];
            x = self.concat(&[edges[0], x, edges[1]], axis)?;
        }
        Ok(x)
    }

    /// The elements that are imagined from position `start` on.
    fn edge(&mut self, x: Value, axis: usize, start: i64, len: usize, mode: PadMode) -> Result<Value> {
        let (mut shape, side) = (self.shape(x).to_vec(), self.shape(x)[axis] as i64);
        shape[axis] = len;
        if len == 0 {
            return self.slice(x, axis, 0, 0, 1);
        }
        if let PadMode::Constant(value) = mode {
            let value = self.reshape(value, &[])?;
            return self.expand(value, &shape);
        }
        ensure!(side > 0, Invalid, "it pads an empty axis with its own elements");
        self.take(x, axis, len, |index| {
            let position = start + index as i64;
            let source = match mode {
                PadMode::Reflect => {
                    side - 1 - (position.rem_euclid((2 * side - 2).max(1)) - (side - 1)).abs()
                }
                PadMode::Wrap => position.rem_euclid(side),
                _ => position.clamp(0, side - 1),
            };
            source as usize
        })
    }
}
