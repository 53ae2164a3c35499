//! `libpthreadpool`: the C functions of `include/pthreadpool.h`, which documents them.

mod pool;
mod thread;

use pool::Pool;
use std::ffi::c_void;

// libnnpack looks for these among the modules' exports, so whatever links this pool statically must export them.
#[cfg(windows)]
#[used]
#[unsafe(link_section = ".drectve")]
static EXPORTS: [u8; 73] = *b" -export:pthreadpool_get_threads_count -export:pthreadpool_parallelize_1d";

/// Starts a pool. Returns NULL if its threads cannot be started.
#[unsafe(no_mangle)]
extern "C" fn pthreadpool_create(threads_count: usize) -> Option<Box<Pool>> {
    let cpus = || std::thread::available_parallelism().map_or(1, usize::from);
    Pool::new(if threads_count == 0 { cpus() } else { threads_count })
}

#[unsafe(no_mangle)]
extern "C" fn pthreadpool_get_threads_count(pool: Option<&Pool>) -> usize {
    pool.map_or(1, Pool::threads)
}

#[unsafe(no_mangle)]
extern "C" fn pthreadpool_destroy(pool: Option<Box<Pool>>) {
    drop(pool);
}

/// The argument that a C caller shares between its tasks.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Context(*mut c_void);

// SAFETY: sharing it between threads is what the caller asks for.
unsafe impl Sync for Context {}

/// Calls `task` with its thread's number, and the start and the length of each tile. Only the last `TILED` axes step in tiles.
fn for_each_tile<const AXES: usize, const TILED: usize>(
    pool: Option<&Pool>,
    flags: u32,
    ranges: [usize; AXES],
    tiles: [usize; TILED],
    task: impl Fn(usize, [usize; AXES], [usize; TILED]) + Sync,
) {
    let steps: [usize; AXES] =
        std::array::from_fn(|axis| (axis + TILED).checked_sub(AXES).map_or(1, |tiled| tiles[tiled].max(1)));
    let counts: [usize; AXES] = std::array::from_fn(|axis| ranges[axis].div_ceil(steps[axis]));
    pool::run(pool, flags, counts.iter().product(), &|thread, mut index| {
        let mut starts = [0; AXES];
        for axis in (1..AXES).rev() {
            (starts[axis], index) = (index % counts[axis] * steps[axis], index / counts[axis]);
        }
        starts[0] = index * steps[0];
        let len = |axis: usize| steps[axis].min(ranges[axis] - starts[axis]);
        task(thread, starts, std::array::from_fn(|tiled| len(AXES - TILED + tiled)));
    });
}

/// Exports loop functions. The brackets hold the arguments that only some families have.
macro_rules! loops {
    ($uarch:tt $thread:tt $flags:tt $($name:ident $sizes:tt calls $indices:tt;)+) => {
        $(loops!(@one $uarch $thread $flags $name $sizes $indices);)+
    };
    (@one [$($uarch:ident, $max_uarch:ident)?] [$($thread:ident)?] [$($flags:ident)?] $name:ident ($($range:ident),+; $($tile:ident),*) ($($index:ident),+; $($len:ident),*)) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            pool: Option<&Pool>,
            task: extern "C" fn(Context, $($uarch: u32,)? $($thread: usize,)? $($index: usize,)+ $($len: usize),*),
            context: Context,
            $($uarch: u32, $max_uarch: u32,)?
            $($range: usize,)+
            $($tile: usize,)*
            $($flags: u32)?
        ) {
            for_each_tile(pool, 0 $(| $flags)?, [$($range),+], [$($tile),*], |_thread, [$($index),+], [$($len),*]| {
                $(let $thread = _thread;)?
                task(context, $($uarch,)? $($thread,)? $($index,)+ $($len),*);
            });
        }
    };
}

loops! {
    [] [thread] [flags]
    pthreadpool_parallelize_1d_with_thread(range; ) calls (i; );
    pthreadpool_parallelize_2d_with_thread(range_i, range_j; ) calls (i, j; );
    pthreadpool_parallelize_3d_tile_1d_with_thread(range_i, range_j, range_k; tile_k) calls (i, j, k; k_len);
}

loops! {
    [] [] [flags]
    pthreadpool_parallelize_1d(range; ) calls (i; );
    pthreadpool_parallelize_1d_tile_1d(range; tile) calls (i; i_len);
    pthreadpool_parallelize_2d(range_i, range_j; ) calls (i, j; );
    pthreadpool_parallelize_2d_tile_1d(range_i, range_j; tile_j) calls (i, j; j_len);
    pthreadpool_parallelize_2d_tile_2d(range_i, range_j; tile_i, tile_j) calls (i, j; i_len, j_len);
    pthreadpool_parallelize_3d(range_i, range_j, range_k; ) calls (i, j, k; );
    pthreadpool_parallelize_3d_tile_1d(range_i, range_j, range_k; tile_k) calls (i, j, k; k_len);
    pthreadpool_parallelize_3d_tile_2d(range_i, range_j, range_k; tile_j, tile_k) calls (i, j, k; j_len, k_len);
    pthreadpool_parallelize_4d(range_i, range_j, range_k, range_l; ) calls (i, j, k, l; );
    pthreadpool_parallelize_4d_tile_1d(range_i, range_j, range_k, range_l; tile_l) calls (i, j, k, l; l_len);
    pthreadpool_parallelize_4d_tile_2d(range_i, range_j, range_k, range_l; tile_k, tile_l) calls (i, j, k, l; k_len, l_len);
    pthreadpool_parallelize_5d(range_i, range_j, range_k, range_l, range_m; ) calls (i, j, k, l, m; );
    pthreadpool_parallelize_5d_tile_1d(range_i, range_j, range_k, range_l, range_m; tile_m) calls (i, j, k, l, m; m_len);
    pthreadpool_parallelize_5d_tile_2d(range_i, range_j, range_k, range_l, range_m; tile_l, tile_m) calls (i, j, k, l, m; l_len, m_len);
    pthreadpool_parallelize_6d(range_i, range_j, range_k, range_l, range_m, range_n; ) calls (i, j, k, l, m, n; );
    pthreadpool_parallelize_6d_tile_1d(range_i, range_j, range_k, range_l, range_m, range_n; tile_n) calls (i, j, k, l, m, n; n_len);
    pthreadpool_parallelize_6d_tile_2d(range_i, range_j, range_k, range_l, range_m, range_n; tile_m, tile_n) calls (i, j, k, l, m, n; m_len, n_len);
}

loops! {
    [default_uarch_index, _max_uarch_index] [thread] [flags]
    pthreadpool_parallelize_2d_tile_1d_with_uarch_with_thread(range_i, range_j; tile_j) calls (i, j; j_len);
    pthreadpool_parallelize_3d_tile_1d_with_uarch_with_thread(range_i, range_j, range_k; tile_k) calls (i, j, k; k_len);
}

loops! {
    [default_uarch_index, _max_uarch_index] [] [flags]
    pthreadpool_parallelize_2d_tile_1d_with_uarch(range_i, range_j; tile_j) calls (i, j; j_len);
    pthreadpool_parallelize_3d_tile_1d_with_uarch(range_i, range_j, range_k; tile_k) calls (i, j, k; k_len);
    pthreadpool_parallelize_1d_with_uarch(range; ) calls (i; );
    pthreadpool_parallelize_2d_tile_2d_with_uarch(range_i, range_j; tile_i, tile_j) calls (i, j; i_len, j_len);
    pthreadpool_parallelize_3d_tile_2d_with_uarch(range_i, range_j, range_k; tile_j, tile_k) calls (i, j, k; j_len, k_len);
    pthreadpool_parallelize_4d_tile_2d_with_uarch(range_i, range_j, range_k, range_l; tile_k, tile_l) calls (i, j, k, l; k_len, l_len);
}

loops! {
    [] [] []
    pthreadpool_compute_1d(range; ) calls (i; );
    pthreadpool_compute_1d_tiled(range; tile) calls (i; i_len);
    pthreadpool_compute_2d(range_i, range_j; ) calls (i, j; );
    pthreadpool_compute_2d_tiled(range_i, range_j; tile_i, tile_j) calls (i, j; i_len, j_len);
    pthreadpool_compute_3d_tiled(range_i, range_j, range_k; tile_i, tile_j, tile_k) calls (i, j, k; i_len, j_len, k_len);
    pthreadpool_compute_4d_tiled(range_i, range_j, range_k, range_l; tile_i, tile_j, tile_k, tile_l) calls (i, j, k, l; i_len, j_len, k_len, l_len);
}
