//! Shares work on many files between two threads.

const WORTH_A_THREAD: usize = 64;

/// The results of `work` on `items`, in order: on each half, or on all if they are few or no thread
/// can be had.
pub(crate) fn in_halves<T: Sync, R: Send>(items: &[T], work: impl Fn(&[T]) -> R + Sync) -> Vec<R> {
    if items.len() < WORTH_A_THREAD {
        return vec![work(items)];
    }
    let (first, second) = items.split_at(items.len() / 2);
    std::thread::scope(|scope| {
        match std::thread::Builder::new().spawn_scoped(scope, || work(second)) {
            Ok(helper) => vec![work(first), helper.join().expect("the work does not panic")],
            Err(_) => vec![work(items)],
        }
    })
}
