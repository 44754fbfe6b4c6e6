//! The share-out rule against the answers of Apache Flink 2.3.0.

use serde_json::{Value, json};

use crate::{arena, core};

fn number(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

/// The pools' sizes, with the pools dealt in turn to `cores` cores, or the refusal.
fn run(case: &Value, cores: usize) -> Result<Vec<Option<usize>>, Value> {
    let arena = arena(number(&case["total"]));
    let mut all = Vec::from_iter((0..cores).map(|_| core(&arena).0));
    let exclusive = number(&case["exclusive"]);
    all[0].create(exclusive, exclusive).unwrap();

    let mut ids = Vec::new();
    for (i, limits) in case["pools"].as_array().unwrap().iter().enumerate() {
        let id = all[i % cores]
            .create(number(&limits[0]), number(&limits[1]))
            .map_err(|it| json!({"pool": i, "required": it.required, "available": it.available}))?;
        ids.push(Some(id));
    }
    if let Some(i) = case["destroyed"].as_u64().map(|i| i as usize) {
        all[i % cores].destroy(ids[i].take().unwrap());
    }
    for pools in &mut all {
        pools.refresh();
    }
    let sizes = ids.iter().enumerate();
    Ok(Vec::from_iter(sizes.map(|(i, id)| {
        id.map(|id| all[i % cores].counts(id).size)
    })))
}

#[test]
fn sizes_and_refusals_match_flinks() {
    let lines = include_str!("../fixtures/flink-pools.jsonl").lines();
    for (line, cores) in lines.flat_map(|line| [(line, 1), (line, 3)]) {
        let case: Value = serde_json::from_str(line).unwrap();
        let ours = match run(&case, cores) {
            Ok(sizes) => sizes,
            Err(refusal) => {
                assert_eq!(refusal, case["error"], "{line}");
                continue;
            }
        };
        let theirs: Vec<Option<usize>> = serde_json::from_value(case["sizes"].clone()).unwrap();
        let sum = |sizes: &[Option<usize>]| sizes.iter().flatten().sum::<usize>();
        assert_eq!(sum(&ours), sum(&theirs), "{line}");
        for (ours, theirs) in ours.iter().zip(&theirs) {
            assert!(
                ours.unwrap_or(0).abs_diff(theirs.unwrap_or(0)) <= 1,
                "{line}"
            );
        }
    }
}
