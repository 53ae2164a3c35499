//! One file an operator. Each has the functions that add it to a graph, which check its operands and find its shape, and
//! its [`Operator`], which plans its steps. Functions that only combine others lie beside their kin.

mod attention;
mod boxes;
mod byte_layer;
mod coded;
mod concat;
mod constant;
mod convolution;
mod elementwise;
mod epilogue;
mod input;
mod integer_product;
mod list;
mod lookup;
mod matmul;
mod norm;
mod packed;
mod pad;
mod pool;
mod quantise;
mod random;
mod range;
mod ranking;
mod recurrent;
mod reduce;
mod resize;
mod scatter;
mod softmax;
mod view;

pub use {
    attention::*, boxes::*, byte_layer::*, coded::*, concat::*, constant::*, convolution::*, elementwise::*,
    epilogue::*, input::*, integer_product::*, list::*, lookup::*, matmul::*, norm::*, packed::*, pad::*,
    pool::*, quantise::*, random::*, range::*, ranking::*, recurrent::*, reduce::*, resize::*, scatter::*,
    softmax::*, view::*,
};

use super::plan::Planner;
use super::{Fingerprint, Node, Origin, Result, Side, Sides};
use std::any::{Any, TypeId};
use std::hash::{Hash, Hasher};

/// What a node computes. It holds the settings, and the node holds the operands and the types of the results.
pub trait Operator: Any + Send + Sync + HasFingerprint {
    /// Adds its steps for the planner's sizes, and gives each result its place.
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()>;

    /// What its results follow from, besides its operands and their own shapes.
    fn origin(&self) -> Origin {
        Origin::Constants
    }

    /// Its short result from operands that are [lists](Listed), if it can tell that while the graph is built.
    fn list(&self, _sides: &mut Sides, _operands: &[Listed], _shape: &[usize]) -> Option<Vec<Side>> {
        None
    }
}

/// Operators with the same one compute the same. Deriving `Hash` is enough for it.
pub trait HasFingerprint {
    fn fingerprint(&self) -> Fingerprint;
}

impl<T: Any + Hash> HasFingerprint for T {
    fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of((TypeId::of::<T>(), self))
    }
}

/// A float among an operator's settings.
#[derive(Clone, Copy, Debug)]
pub struct Real(pub f32);

impl Hash for Real {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}
