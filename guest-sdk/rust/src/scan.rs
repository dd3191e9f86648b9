//! A scan of a store, fetched from the host a page at a time.

use crate::bindings::state::Page;

/// Entries to ask for at once: enough to spread the cost of a call, and few enough that a scan
/// that is dropped early wastes little.
pub const PAGE_ENTRIES: u32 = 128;

/// The keys and values from `start` on. `fetch` reads the page that begins at a key.
pub fn scan(
    start: Vec<u8>,
    mut fetch: impl FnMut(&[u8]) -> Page,
) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
    let mut next = Some(start);
    let pages = std::iter::from_fn(move || {
        let mut page = fetch(&next.take()?);
        next = page.next.take();
        Some(page)
    });
    pages.flat_map(entries)
}

fn entries(page: Page) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut rest = page.bytes.as_slice();
    let mut take = |length: u32| {
        let part;
        (part, rest) = rest.split_at(length as usize);
        part.to_vec()
    };
    let (lengths, _) = page.lengths.as_chunks();
    lengths.iter().map(|&[key, value]| (take(key), take(value))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(bytes: &str, lengths: &[u32], next: Option<&str>) -> Page {
        Page { bytes: bytes.into(), lengths: lengths.into(), next: next.map(Vec::from) }
    }

    #[test]
    fn goes_on_past_an_empty_page() {
        let found = scan("a".into(), |start| match start {
            b"a" => page("a1bb", &[1, 1, 2, 0], Some("c")),
            b"c" => page("", &[], Some("d")),
            b"d" => page("d44", &[1, 2], None),
            _ => panic!("no page begins at {start:?}"),
        });
        let expected = [("a", "1"), ("bb", ""), ("d", "44")];
        assert!(found.eq(expected.map(|(key, value)| (key.into(), value.into()))));
    }

    #[test]
    fn fetches_no_page_before_it_is_needed() {
        let mut fetches = 0;
        let fetch = |_: &[u8]| {
            fetches += 1;
            page("k", &[1, 0], Some("more"))
        };
        assert_eq!(scan(vec![], fetch).take(2).count(), 2);
        assert_eq!(fetches, 2);
    }
}
