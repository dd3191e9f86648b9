//! What this process's child processes have used, counting those that have ended.

pub struct Usage {
    pub cpu_seconds: f64,
    /// What they gave the kernel to write to a disk.
    #[allow(unused, reason = "not every benchmark reads it")]
    pub written_bytes: u64,
}

/// Calls `work`, and returns what the child processes that ended meanwhile have used.
pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    let before = so_far();
    let result = work();
    let after = so_far();
    let cpu_seconds = after.cpu_seconds - before.cpu_seconds;
    (result, Usage { cpu_seconds, written_bytes: after.written_bytes - before.written_bytes })
}

/// The median and the range of some figures.
pub fn summarize(mut figures: Vec<f64>) -> (f64, String) {
    figures.sort_by(f64::total_cmp);
    let [least, median, most] = [0, figures.len() / 2, figures.len() - 1].map(|rank| figures[rank]);
    (median, format!("{median:.2} ({least:.2} to {most:.2})"))
}

fn so_far() -> Usage {
    // SAFETY: all zeros is a valid `rusage`.
    let mut usage = unsafe { std::mem::zeroed::<libc::rusage>() };
    // SAFETY: the pointer is to a live value of the right type.
    assert_eq!(unsafe { libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage) }, 0);
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Usage {
        cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        written_bytes: usage.ru_oublock as u64 * 512,
    }
}
