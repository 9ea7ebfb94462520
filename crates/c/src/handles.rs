//! A handle is a number in the guise of a pointer. It is looked up and never followed, and no number
//! is used twice, so a wrong or a freed one is an error like any other.

use std::any::{Any, type_name};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gramlens::Error;

use crate::error::Result;

struct Table {
    last: usize,
    live: BTreeMap<usize, Arc<dyn Any + Send + Sync>>,
}

static TABLE: Mutex<Table> = Mutex::new(Table { last: 0, live: BTreeMap::new() });

fn table() -> MutexGuard<'static, Table> {
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn insert<T: Any + Send + Sync>(value: T) -> *mut T {
    let mut table = table();
    table.last += 1;
    let number = table.last;
    table.live.insert(number, Arc::new(value));
    std::ptr::without_provenance_mut(number)
}

/// The value lives while the caller has it, even if another thread frees its handle.
pub(crate) fn get<T: Any + Send + Sync>(handle: *const T) -> Result<Arc<T>> {
    let found = table().live.get(&handle.addr()).cloned();
    found.and_then(|it| it.downcast().ok()).ok_or_else(|| {
        let kind = type_name::<T>().rsplit(':').next().unwrap_or_default();
        let fault = if handle.is_null() { "is NULL" } else { "has been freed, or is none" };
        Error::Usage(format!("the {kind} {fault}"))
    })
}

pub(crate) fn optional<T: Any + Send + Sync>(handle: *const T) -> Result<Option<Arc<T>>> {
    (!handle.is_null()).then(|| get(handle)).transpose()
}

pub(crate) fn remove(number: usize) -> bool {
    // The value is dropped after the lock is, since that can take long.
    let removed = table().live.remove(&number);
    removed.is_some()
}

/// Waits for any other thread's call on the same handle.
pub(crate) fn lock<T>(state: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    state
        .lock()
        .map_err(|_| Error::Usage("an internal error has broken this handle: free it".into()))
}
