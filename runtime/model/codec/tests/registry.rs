use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::*;

/// A backend that has one schema, with the id 1, and has an outage for its first few calls.
struct Flaky {
    calls: Arc<AtomicUsize>,
    failures: usize,
}

impl SchemaBackend for Flaky {
    fn fetch(&self, wanted: &SchemaSelector) -> Result<Option<Published>> {
        anyhow::ensure!(
            self.calls.fetch_add(1, SeqCst) >= self.failures,
            RegistryOutage("is down".into())
        );
        let schema = SchemaText { text: "\"int\"".into(), ..SchemaText::default() };
        let is_known = matches!(wanted, SchemaSelector::Id { id: SchemaId::Number(1), .. });
        Ok(is_known.then_some(Published { id: 1, schema, write_rules: Vec::new() }))
    }

    fn register(&self, _: &str, _: &SchemaText) -> Result<u32> {
        unreachable!()
    }
}

fn flaky(failures: usize) -> (SchemaRegistry, Arc<AtomicUsize>) {
    let calls = Arc::<AtomicUsize>::default();
    (SchemaRegistry::new(Flaky { calls: calls.clone(), failures }), calls)
}

/// Decodes the number 21 by the schema with this id, and retries for as long as the schema is pending.
fn read(registry: &SchemaRegistry, id: u8) -> Result<String> {
    loop {
        match ValueSerde(registry.clone())
            .read(&TopicCoding::new("t", Encoding::Avro), &[0, 0, 0, 0, id, 42])
        {
            Err(error) if error.is::<SchemaPending>() => std::thread::yield_now(),
            done => return done,
        }
    }
}

#[test]
fn an_outage_is_waited_out_and_a_schema_is_fetched_once() {
    let (registry, calls) = flaky(2);
    for _ in 0..10 {
        assert_eq!(read(&registry, 1).unwrap(), "21");
    }
    assert_eq!(calls.load(SeqCst), 3);
}

#[test]
fn a_record_is_refused_only_once_the_registry_says_its_schema_is_absent() {
    let (registry, calls) = flaky(1);
    for _ in 0..10 {
        assert_has(format!("{:#}", read(&registry, 9).unwrap_err()), "has no schema 9");
    }
    assert_eq!(calls.load(SeqCst), 2);
}

#[test]
fn an_address_is_http() {
    for wrong in ["localhost:8081", "file:///etc/passwd", "http://a:1,"] {
        assert_has(
            ConfluentClient::new(wrong, None, RegistryTls::default()).err().unwrap().to_string(),
            "http://HOST:PORT",
        );
    }
}
