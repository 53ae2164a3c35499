//! Layers with quantised weights: exact ones of bytes, and products of floats with codes in blocks.

mod bands;
mod coded;
mod depthwise;
mod pool;
mod product;
mod spanning;
mod table;
mod tiles;
mod windows;

pub use coded::{CodedOperands, CodedProduct};
pub use depthwise::ByteDepthwise;
pub use pool::BytePool;
pub use product::{ByteOperands, BytePlan, ByteProduct};
pub use spanning::Spanning;
pub use table::Table;
pub use windows::{ByteInput, ByteWindows};
