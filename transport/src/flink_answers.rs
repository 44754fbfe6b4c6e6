//! Reads the answers of Apache Flink that the tests compare against.

use serde_json::Value;

/// Every case in `tests/flink/{name}.jsonl`.
pub(crate) fn cases(name: &str) -> Vec<Value> {
    let path = format!("{}/tests/flink/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let cases: Vec<Value> = std::fs::read_to_string(&path)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(!cases.is_empty(), "{path} holds no case");
    cases
}

/// The whole number under `field`.
pub(crate) fn number<T: TryFrom<i64>>(case: &Value, field: &str) -> T {
    let number = case[field].as_i64().and_then(|n| T::try_from(n).ok());
    number.unwrap_or_else(|| panic!("no fitting {field} in {case}"))
}
