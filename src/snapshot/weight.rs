//! How much memory it takes to read some JSON and compare it. That goes by its shape far more than by its length:
//! a tree spends 700 bytes on `{"":0}`.

// Each covers a tree and one working copy of it.
const PER_COLLECTION: usize = 1400;
const PER_VALUE: usize = 320;
const PER_BYTE: usize = 3;
/// A message that quotes such a byte may spell it out in six.
const PER_ODD_BYTE: usize = 12;

/// Of what a user writes. It fits the longest text that the API server takes, 3 MiB, or some 3,000 env vars.
pub const HEAVIEST_WRITTEN: usize = 16 << 20;
/// Of anything that is read. An object gains annotations and a status, and a pod has more than its template.
pub const HEAVIEST: usize = 20 << 20;

/// Quick, and never too low, since it takes the punctuation in strings for JSON's own.
pub fn rough_weight(json: &[u8]) -> usize {
    weight(json, json)
}

pub fn is_too_heavy(json: &str, limit: usize) -> bool {
    let json = json.as_bytes();
    rough_weight(json) > limit && weight(json, &without_strings(json)) > limit
}

fn weight(json: &[u8], structure: &[u8]) -> usize {
    let collections = count(structure, b'{') + count(structure, b'[');
    // These take no room of their own, and `managedFields` is made of them.
    let empty_fields = memchr::memmem::find_iter(structure, b":{}").count();
    (collections - empty_fields) * PER_COLLECTION
        + count(structure, b',') * PER_VALUE
        + text_weight(json)
}

/// The part of it that does not go by its shape.
pub fn text_weight(json: &[u8]) -> usize {
    let foreign = if json.is_ascii() { 0 } else { json.iter().filter(|it| !it.is_ascii()).count() };
    json.len() * PER_BYTE + (foreign + count(json, 0x7f)) * PER_ODD_BYTE
}

fn count(bytes: &[u8], wanted: u8) -> usize {
    memchr::memchr_iter(wanted, bytes).count()
}

fn without_strings(json: &[u8]) -> Vec<u8> {
    let (mut structure, mut in_string, mut bytes) = (Vec::new(), false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => drop(bytes.next()),
            _ if !in_string => structure.push(*byte),
            _ => {}
        }
    }
    structure
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn is_read(object: Value) -> bool {
        !is_too_heavy(&object.to_string(), HEAVIEST_WRITTEN)
    }

    #[test]
    fn long_text_is_read_whatever_it_spells_and_many_small_objects_are_not() {
        assert!(is_read(json!({"value": "x".repeat(3 << 20)})));
        assert!(is_read(json!({"value": r#"{"\\":[0]},"#.repeat(100_000)})));
        assert!(!is_read(json!({"value": "\\", "list": vec![json!({"": 0}); 20_000]})));
        assert!(!is_read(json!({"list": vec![json!({}); 20_000]})));
        assert!(!is_read(json!({"list": vec![0; 100_000]})));
    }

    #[test]
    fn thousands_of_env_vars_are_read_with_their_managed_fields() {
        let names = || (0..3000).map(|number| format!("VARIABLE_{number}"));
        let env = Vec::from_iter(names().map(|name| json!({"name": name, "value": "a value"})));
        let owned = json!({".": {}, "f:name": {}, "f:value": {}});
        let fields = names().map(|name| (format!(r#"k:{{"name":"{name}"}}"#), owned.clone()));
        assert!(is_read(json!({"env": env, "fieldsV1": Value::from_iter(fields)})));
    }
}
