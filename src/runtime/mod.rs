//! What every layer needs from its surroundings: threads, scratch memory, settings and a clock.

pub mod blocks;
mod cache;
mod clock;
mod context;
mod floats;
mod machine;
mod platform;
mod pool_functions;
#[cfg(feature = "capi")]
mod pthreadpool;
#[cfg(feature = "rayon")]
mod rayon;
mod scratch;
mod settings;
mod stalls;
mod team;

pub use cache::Cache;
pub use clock::{Phase, PhaseClock, now};
pub use context::{Context, Crew, ThreadPool, Worker};
pub use floats::{Bytes, Floats};
pub use machine::{Costs, Machine};
pub use nnpack_float_mode::{FloatMode, Subnormals};
#[cfg(all(test, target_family = "wasm"))]
pub use platform::test_runner::report_progress;
#[cfg(feature = "capi")]
pub use pthreadpool::ForeignPool;
#[cfg(feature = "rayon")]
pub use rayon::Rayon;
pub use scratch::{MAX_CACHED_FLOATS, Need, Scratch, release_cached_scratch};
pub use settings::{log, settings};

/// Runs when it is dropped, so on a panic too.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}
