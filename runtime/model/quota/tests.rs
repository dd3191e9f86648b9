use super::account::FREE_BYTES;
use super::*;

fn app_context(quotas: Quotas) -> AppContext {
    let app_context = AppContext::default();
    app_context.account.set_quotas(quotas);
    app_context
}

#[test]
fn a_rate_allows_a_second_at_once_and_then_spaces_out() {
    let app_context = app_context(Quotas { output_bytes_per_second: 1000, ..Quotas::UNLIMITED });
    assert_eq!(app_context.charge(1000, 1 << 30, 5000), None);
    assert_eq!(app_context.charge(500, 0, 5000), Some(5500));
    assert_eq!(app_context.charge(0, 0, 5000), None, "a task that wrote nothing owes nothing");
    assert_eq!(app_context.charge(250, 0, 5100), Some(5750));
    assert_eq!(app_context.slowed_by(6000), Some(OverQuota::Output(1000)));
    assert_eq!(app_context.slowed_by(7000), None);
    assert_eq!(
        app_context.charge(1001, 0, 60_000),
        Some(60_001),
        "silence saves up one second only"
    );
}

#[test]
fn memory_that_is_refused_is_not_counted() {
    let account = app_context(Quotas { memory_bytes: 100, ..Quotas::UNLIMITED }).account;
    let [mut first, mut second] = [(); 2].map(|()| Reservation::new(account.clone()));
    assert_eq!(first.add(60), Ok(()));
    assert_eq!(second.add(41), Err(OverQuota::Memory(100)));
    assert_eq!(second.cover(FREE_BYTES as usize + 40), Ok(()));
    assert_eq!(account.usage().memory_bytes, 100);
    drop(first);
    assert_eq!(account.usage().memory_bytes, 40);
}
