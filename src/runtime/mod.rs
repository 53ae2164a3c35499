//! What every layer needs from its surroundings: threads, scratch memory, settings and a clock.

mod clock;
mod context;
mod float_mode;
#[cfg(target_os = "linux")]
mod placement;
#[cfg(unix)]
mod pool_lookup;
mod pthreadpool;
mod scratch;
mod settings;

pub use clock::{Phase, PhaseClock};
pub use context::{Context, Crew, ThreadPool, Worker};
pub use float_mode::{FloatMode, Subnormals};
pub use pthreadpool::ForeignPool;
pub use scratch::{Need, Scratch, release_cached_scratch};
pub use settings::{log, settings};
