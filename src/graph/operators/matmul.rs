//! Matrix products, batched and broadcast as in NumPy.

mod weights;

pub use weights::{PackedMatrix, packed_matrix, weights_of_products};

use super::{Fused, Operator, broadcast, expand, filled, reshape};
use crate::Error;
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::{Tensor, row_major};
use crate::graph::run::Frame;
use crate::graph::{ElementType, Graph, Node, Precision, Result, Side, Value, ensure};
use crate::layers::matmul::{Matmul, Matrices, Storage};
use crate::simd::Src;
use std::sync::Arc;

/// Its operands are A, B, and the fused terms. Both are matrices, or both have the result's batch.
#[derive(Clone, Hash)]
pub struct Product {
    pub fused: Fused,
}

/// An operand's shape as a batch of matrices. A vector has no axis for its rows or its columns.
struct Factor<'a> {
    batch: &'a [Side],
    depth: Side,
    /// The rows of A, or the columns of B.
    others: &'a [Side],
}

impl<'a> Factor<'a> {
    fn left(shape: &'a [Side]) -> Option<Self> {
        let (batch, matrix) = shape.split_at(shape.len().saturating_sub(2));
        matrix.split_last().map(|(&depth, others)| Self { batch, depth, others })
    }

    fn right(shape: &'a [Side]) -> Option<Self> {
        let (batch, matrix) = shape.split_at(shape.len().saturating_sub(2));
        matrix.split_first().map(|(&depth, others)| Self { batch, depth, others })
    }

    fn is_one_matrix(&self) -> bool {
        self.batch.iter().all(|&side| side == Side::ONE)
    }
}

pub fn matmul(graph: &mut Graph, a: Value, b: Value) -> Result<Value> {
    graph.require_floats(&[a, b])?;
    let shapes = [graph.shape(a), graph.shape(b)];
    let factors = Factor::left(&shapes[0]).zip(Factor::right(&shapes[1]));
    let factors = factors.filter(|(left, right)| graph.sides.may_be_equal(left.depth, right.depth));
    ensure!(factors.is_some(), Invalid, "{} cannot be multiplied with {}", graph.show(a), graph.show(b));
    let (left, right) = factors.expect("it has just been checked");
    let mut batch = broadcast(&mut graph.sides, &[left.batch.to_vec(), right.batch.to_vec()])?;
    let shape = [&batch, left.others, right.others].concat();
    if graph.sides.is_zero(left.depth) {
        return filled(graph, ElementType::F32, &shape, 0);
    }
    let mut rows = graph.sides.product(left.others);
    let columns = graph.sides.product(right.others);
    // One B for the whole batch makes one tall product. A batch of one stays, because it may be attention.
    let operands = if right.batch.is_empty() || (right.is_one_matrix() && !left.is_one_matrix()) {
        batch.clear();
        rows = graph.sides.product(&[left.batch, left.others].concat());
        [reshape(graph, a, &[rows, left.depth])?, reshape(graph, b, &[right.depth, columns])?]
    } else {
        let mut batched = |x: Value, own: &[Side], matrix: [Side; 2]| {
            let matrices = reshape(graph, x, &[own, &matrix].concat())?;
            expand(graph, matrices, &[&batch[..], &matrix].concat())
        };
        [batched(a, left.batch, [rows, left.depth])?, batched(b, right.batch, [right.depth, columns])?]
    };
    let product = graph.add(
        Product { fused: Fused::default() },
        &operands,
        ElementType::F32,
        [batch, vec![rows, columns]].concat(),
    )?;
    reshape(graph, product, &shape)
}

/// How a step gets at a product's B.
pub enum RightOperand {
    Packed(Arc<PackedMatrix>),
    /// With its place among the step's operands.
    InPlace(Tensor, usize),
}

impl RightOperand {
    /// Tells `product` how B is stored. One that is not packed joins `reads`.
    pub fn plan(
        planner: &mut Planner,
        b: Value,
        product: &mut Matmul,
        reads: &mut Vec<Tensor>,
    ) -> Result<Self> {
        if let Some(packed) = weights::prepared(planner, b)? {
            packed.serve(product);
            return Ok(Self::Packed(packed));
        }
        let tensor = planner.tensor(b)?;
        product.b = Storage::Strided(tensor.matrix_strides());
        reads.push(tensor);
        Ok(Self::InPlace(tensor, reads.len() - 1))
    }

    /// One of its batch.
    pub fn matrix<'a, 'run: 'a>(&'a self, frame: &Frame<'_, 'run>, number: usize) -> Src<'a> {
        match self {
            Self::Packed(packed) => packed.words(),
            Self::InPlace(tensor, index) => frame.input(*index).skip(tensor.matrix_offset(number)),
        }
    }
}

struct ProductStep {
    product: Matmul,
    a: Tensor,
    b: RightOperand,
    c: Tensor,
    fused: Fused,
}

impl Operator for Product {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let a = planner.tensor(node.inputs[0])?;
        let c = planner.result(node.value, &row_major(a.rank()), Tensor::has_dense_rows)?;
        let [rows, columns] = c.matrix_sides();
        let sides = [rows, a.matrix_sides()[1], columns];
        let mut product = Matmul {
            a_strides: a.matrix_strides(),
            ..Matmul::new(planner.context.isa, sides, Storage::Packed)
        };
        let mut reads = vec![a];
        let b = RightOperand::plan(planner, node.inputs[1], &mut product, &mut reads)?;
        if planner.graph.precision == Precision::Reduced && !product.b.is_packed() {
            product = product.in_fastest_word();
        }
        let (fused, late_residual) = self.fused.plan(planner, node, &c, &mut reads)?;
        let step = ProductStep { product, a, b, c, fused };
        let need = product.need(planner.context, step.count());
        planner
            .step("matmul", &reads, &[c], need, move |frame| step.run(frame))
            .detail(format_args!("depth={} {:?} words={:?}", product.depth, product.b, product.word));
        late_residual.into_iter().for_each(|late| late.add_to(planner, &c));
        Ok(())
    }
}

impl ProductStep {
    fn count(&self) -> usize {
        self.c.shape[..self.c.rank() - 2].iter().product()
    }

    fn run(&self, frame: &Frame) -> std::result::Result<(), Error> {
        let epilogue = self.fused.epilogue(frame);
        self.product.run(frame.context, frame.workspace, self.count(), &|number| {
            let a = frame.input(0).skip(self.a.matrix_offset(number));
            let b = self.b.matrix(frame, number);
            let start = self.c.matrix_offset(number);
            let matrices = Matrices::new(a, b, frame.output(0).skip(start), self.c.matrix_strides()[0]);
            Matrices { epilogue: epilogue.skip(0, start), ..matrices }
        })
    }
}
