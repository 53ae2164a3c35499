//! Convolution: its three passes, for any layer, on one engine.
//!
//! A description ([`Conv`]) is checked into an engine, which turns each pass into a schedule of jobs. The planner
//! gives each job to the method that is fastest for it.

mod blocks;
mod conv;
mod engine;
mod form;
mod geometry;
#[cfg(any(test, feature = "internals"))]
pub mod internals;
mod job;
mod kernel;
mod layer;
mod methods;
mod nnpack;
mod planner;
mod prepared;
mod schedule;
mod weights;

pub use conv::Conv;
pub use geometry::Layout;
pub use layer::{ConvLayer, Lens};
pub(crate) use methods::is_hand_made_weight;
pub use nnpack::{Activation, Algorithm, Conv2d, Convolution, Kernel, Pass};
pub use prepared::PreparedConv;
pub(crate) use {engine::Engine, engine::Operands, job::Goal, nnpack::Call};
pub(crate) use {geometry::Gaps, weights::FormsKey, weights::OutputPlan, weights::Weights};
