//! Runs programs, and owns their memory.

mod arrays;
mod machine;
mod memory;
mod program;
mod stage;

pub use arrays::{Array, Input, Output, Primitive};
pub use machine::{Control, Machine};
pub use program::{Buffer, Frame, Place, Port, Program, Step, StepNote, Watch};
pub use stage::{Fork, Next, Repeat, Source, Stage, take_described};
