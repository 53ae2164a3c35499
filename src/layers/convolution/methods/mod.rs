//! The list of methods. To add one, implement [`Method`] in a new file, and name it below.

mod balance;
mod depthwise;
mod dots;
mod gemm;
mod indirect;
mod listed;
mod matrix;
mod method;
mod plane_dots;
mod scatter;
mod stencil;
mod thin_groups;
mod tiles;
mod unfolded;

pub use depthwise::pack_by_tap;
pub use listed::ListedOutput;
pub use matrix::MatrixOutput;
pub use method::{Kind, Method, Outcome};
pub use tiles::{
    Tiling, is_hand_made, is_hand_made_weight, transform_whole_kernel, transformed_kernel_floats,
};

use super::job::Job;

/// Defines [`Plan`], and [`with_method!`] to reach the method inside one.
macro_rules! methods {
    ($($module:ident::$method:ident),+ $(,)?) => {
        /// A plan of any method.
        #[derive(Clone, Copy)]
        pub enum Plan {
            $($method($module::$method)),+
        }

        impl Plan {
            /// Calls `offer` with the plans of each method whose kind is admitted.
            pub fn for_each(job: &Job, workers: usize, admits: impl Fn(Kind) -> bool, mut offer: impl FnMut(Plan)) {
                $(if admits($module::$method::KIND)
                    && $module::$method::reads(job.form)
                    && ($module::$method::CHANGES_LAYOUT || !job.geometry.changes_layout)
                {
                    $module::$method::plan(job, workers, |plan| offer(Plan::$method(plan)));
                })+
            }

            /// The same plan, with its tasks cut for this many workers.
            pub fn for_workers(mut self, job: &Job, workers: usize) -> Plan {
                match &mut self {
                    $(Plan::$method(old) => $module::$method::plan(job, workers, |new| {
                        if new.label() == old.label() {
                            *old = new;
                        }
                    })),+
                }
                self
            }
        }

        macro_rules! with_method {
            ($plan:expr, $name:ident => $body:expr) => {
                match $plan {
                    $($crate::layers::convolution::methods::Plan::$method($name) => $body),+
                }
            };
        }
        pub(super) use with_method;
    };
}

// Of equal estimates, the first wins. Those that plan fastest come first, because a tiny job weighs no more.
methods! {
    depthwise::Depthwise,
    depthwise::DepthwiseLast,
    depthwise::DepthwiseLines,
    matrix::MatrixOutput,
    depthwise::DepthwiseTurned,
    indirect::Indirect,
    stencil::Stencil,
    thin_groups::ThinGroups,
    gemm::GemmOutput,
    gemm::GemmGradient,

    dots::Dots,
    listed::ListedOutput,
    listed::ListedGradient,
    unfolded::Unfolded,
    plane_dots::PlaneDots,
    scatter::Scatter,
    tiles::TileOutput,
    tiles::TileGradient,
}
