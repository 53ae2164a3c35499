//! Matrix products, batched and broadcast as in NumPy.

use super::{Fused, Operator};
use crate::graph::lowering::Lowering;
use crate::graph::store::key_of;
use crate::graph::tensor::{Tensor, row_major};
use crate::graph::{ElementType, Graph, Precision, Result, Value, ensure, volume};
use crate::layers::matmul::{Matmul, Matrix, Operands, Storage};
use crate::runtime::{Floats, Subnormals};
use std::sync::Arc;

impl Graph {
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        self.require_floats(&[a, b])?;
        let (left, right) = (self.shape(a).to_vec(), self.shape(b).to_vec());
        let (left_batch, rows) = left.split_at(left.len().saturating_sub(2));
        let (right_batch, columns) = right.split_at(right.len().saturating_sub(2));
        ensure!(
            !rows.is_empty() && rows.last() == columns.first(),
            Invalid,
            "{left:?} cannot be multiplied with {right:?}"
        );
        // A vector has no rows or columns in the result.
        let (depth, rows, columns) = (columns[0], &rows[..rows.len() - 1], &columns[1..]);
        let batch = Self::broadcast(&[left_batch, right_batch])?;
        let shape = [&batch, rows, columns].concat();
        if depth == 0 {
            return self.filled(ElementType::F32, &shape, 0);
        }
        let (mut a, mut b, (mut rows, columns)) = (a, b, (volume(rows), volume(columns)));
        let batch = if volume(right_batch) == 1 && (right_batch.is_empty() || volume(left_batch) > 1) {
            rows *= volume(left_batch);
            (a, b) = (self.reshape(a, &[rows, depth])?, self.reshape(b, &[depth, columns])?);
            Vec::new()
        } else {
            for (operand, own, sides) in
                [(&mut a, left_batch, [rows, depth]), (&mut b, right_batch, [depth, columns])]
            {
                *operand = self.reshape(*operand, &[own, &sides].concat())?;
                *operand = self.expand(*operand, &[&batch[..], &sides].concat())?;
            }
            batch
        };
        let product = self.push(
            Operator::Matmul(Fused::default()),
            &[a, b],
            &[&batch[..], &[rows, columns]].concat(),
            ElementType::F32,
        )?;
        self.reshape(product, &shape)
    }
}

impl Lowering<'_> {
    pub(super) fn matmul(&mut self, value: Value, fused: &Fused) -> Result<Tensor> {
        let node = &self.graph.nodes[value];
        let (a, b, rank) = (self.operand(value, 0)?, node.inputs[1], node.shape.len());
        let result = self.result(value, &row_major(rank), Tensor::has_dense_rows);
        let sides = [node.shape[rank - 2], a.shape[rank - 1], node.shape[rank - 1]];
        let steady = self.keys.of(b).filter(|_| rank == 2);
        let strided = steady.is_none().then(|| self.tensor(b)).transpose()?;
        let storage = strided.as_ref().map_or(Storage::Packed, |b| Storage::Strided(b.matrix_strides()));
        let mut product =
            Matmul { a_strides: a.matrix_strides(), ..Matmul::new(self.context.isa, sides, storage) };
        if self.graph.precision == Precision::Reduced {
            // Packed weights serve every number of rows, so their word must not depend on it.
            let typical =
                Matmul { rows: if steady.is_some() { TYPICAL_ROWS } else { product.rows }, ..product };
            product.word = typical.in_fastest_word().word;
        }
        let packed = steady.map(|key| self.packed(b, key_of(&(key, product.word)), &product)).transpose()?;
        let count = result.volume() / (sides[0] * sides[2]);
        let name = format!("matmul depth={} {:?} words={:?}", sides[1], product.b, product.word);
        let (reads, c) = ([a.clone()].into_iter().chain(strided.clone()).collect(), result.clone());
        self.with_epilogue(value, fused, reads, &result, |lowering, reads, fused| {
            lowering.step(name, reads, &result, product.need(lowering.context, count), move |run| {
                let (left, right) =
                    (run.input(0), packed.as_deref().map_or_else(|| run.input(1), Floats::src));
                let epilogue = fused.epilogue(run);
                product.run(run.context, run.workspace, count, &|number| {
                    let (right, start) = (
                        right.skip(strided.as_ref().map_or(0, |b| b.matrix_offset(number))),
                        c.matrix_offset(number),
                    );
                    let operands = Operands::new(
                        left.skip(a.matrix_offset(number)),
                        right,
                        run.result.skip(start),
                        c.matrix_strides()[0],
                    );
                    Operands { epilogue: epilogue.skip(0, start), ..operands }
                })
            });
            Ok(())
        })?;
        Ok(result)
    }

    fn packed(&mut self, b: Value, key: u64, product: &Matmul) -> Result<Arc<Floats>> {
        let packed = self.store.get_or_make(key, || {
            // Packing takes any strides, so a transposed matrix need not be folded first.
            let (b, strides) = match self.graph.before_transpose(b) {
                Some(stored) => (stored, [1, product.depth]),
                None => (b, [product.columns, 1]),
            };
            let raw = self.folded(b)?;
            let crew = self.context.crew(self.context.workers_for(raw.len() as f64), Subnormals::Flush);
            let pack = |to: crate::simd::Dst| product.pack(&crew, &Matrix { data: raw.src(), strides }, to);
            Ok(Arc::new(Floats::new(product.packed_floats(), pack)?))
        })?;
        self.program.shared.push(packed.clone());
        Ok(packed)
    }
}

const TYPICAL_ROWS: usize = 128;

impl Graph {
    fn before_transpose(&self, matrix: Value) -> Option<Value> {
        let node = &self.nodes[matrix];
        matches!(node.operator, Operator::View(super::View::Permute(_))).then(|| node.inputs[0])
    }
}
