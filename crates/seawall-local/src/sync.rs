//! The primitives that Seawall's concurrent code is built on. Under `--cfg seawall_loom` they are
//! loom's, so that the model checker runs the real code.

#[cfg(not(seawall_loom))]
pub use parking_lot::{Mutex, MutexGuard};
#[cfg(not(seawall_loom))]
pub use std::sync::atomic;

#[cfg(seawall_loom)]
pub use loom::sync::{MutexGuard, atomic};

/// Loom's mutex with `parking_lot`'s signatures.
#[cfg(seawall_loom)]
#[derive(Default)]
pub struct Mutex<T>(loom::sync::Mutex<T>);

#[cfg(seawall_loom)]
impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

#[cfg(seawall_loom)]
pub(crate) use loom::cell::UnsafeCell;

/// The standard cell with loom's signatures.
#[cfg(not(seawall_loom))]
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(seawall_loom))]
impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline]
    pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline]
    pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

pub(crate) const MOST_SHARDS: usize = if cfg!(seawall_loom) { 1 } else { 128 };

/// The most shards worth having: enough that two running threads rarely want the same one.
pub fn most_shards() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    (*CORES * 8).next_power_of_two().clamp(1, MOST_SHARDS)
}
