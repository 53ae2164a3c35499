//! Starts and joins the workers.

/// As much stack as C gives a thread by default on Linux.
const STACK_BYTES: usize = 8 << 20;

/// What a thread runs.
pub trait Routine: Sync + 'static {
    fn run(&self);
}

/// Rust's own threads allocate as they start, and abort the process if they cannot.
#[cfg(unix)]
pub struct Thread(libc::pthread_t);

#[cfg(unix)]
impl Thread {
    pub fn start<R: Routine>(routine: &'static R) -> Option<Self> {
        use std::ffi::c_void;
        use std::mem::MaybeUninit;
        extern "C" fn enter<R: Routine>(routine: *mut c_void) -> *mut c_void {
            // SAFETY: `start` passes a routine, and the name fits the kernel's limit.
            unsafe {
                #[cfg(target_os = "linux")]
                libc::pthread_setname_np(libc::pthread_self(), c"pthreadpool".as_ptr());
                (*routine.cast::<R>()).run();
            }
            std::ptr::null_mut()
        }
        let mut attributes = MaybeUninit::uninit();
        let mut thread = MaybeUninit::uninit();
        let argument = std::ptr::from_ref(routine).cast_mut().cast();
        // SAFETY: each value is initialised by its own function before it is used.
        unsafe {
            if libc::pthread_attr_init(attributes.as_mut_ptr()) != 0 {
                return None;
            }
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), STACK_BYTES);
            let error = libc::pthread_create(thread.as_mut_ptr(), attributes.as_ptr(), enter::<R>, argument);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            (error == 0).then(|| Self(thread.assume_init()))
        }
    }

    pub fn join(self) {
        // SAFETY: the thread was started, and is joined once.
        unsafe { libc::pthread_join(self.0, std::ptr::null_mut()) };
    }
}

#[cfg(not(unix))]
pub struct Thread(std::thread::JoinHandle<()>);

#[cfg(not(unix))]
impl Thread {
    pub fn start<R: Routine>(routine: &'static R) -> Option<Self> {
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(|| routine.run()).ok().map(Self)
    }

    pub fn join(self) {
        drop(self.0.join());
    }
}
