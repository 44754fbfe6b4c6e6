//! One reading of a node: its page of OpenMetrics text, sorted by what each series describes.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

/// What a series describes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Node,
    Link(u64),
    Channel {
        link: u64,
        name: String,
        direction: String,
    },
}

/// A subject's series, by their names without `ringweir_`, `link_` or `channel_`.
#[derive(Debug, Default)]
pub(super) struct Figures {
    /// Summed over all labels under the name, and by direction under `name/in` and `name/out`.
    values: HashMap<String, f64>,
    labels: HashMap<String, String>,
    /// Each bound of the flush latency, in seconds, and the count up to it.
    pub(super) flushes: Vec<(f64, f64)>,
}

#[derive(Debug)]
pub(super) struct Sample {
    pub(super) at: Instant,
    pub(super) subjects: BTreeMap<Subject, Figures>,
}

impl Figures {
    pub(super) fn value(&self, name: &str) -> f64 {
        self.values.get(name).copied().unwrap_or_default()
    }

    pub(super) fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }
}

impl Sample {
    pub(super) fn parse(page: &str, at: Instant) -> Result<Sample, &'static str> {
        if !page.contains("ringweir_node_info{") {
            return Err("the page is not a Ringweir node's");
        }
        if !page.ends_with("# EOF\n") {
            return Err("the page is cut short");
        }
        let subjects = BTreeMap::from([(Subject::Node, Figures::default())]);
        let mut sample = Sample { at, subjects };
        for series in page
            .lines()
            .filter_map(|line| line.strip_prefix("ringweir_"))
        {
            sample
                .add(series)
                .ok_or("the page has a line that is not OpenMetrics")?;
        }
        Ok(sample)
    }

    pub(super) fn node(&self) -> &Figures {
        &self.subjects[&Subject::Node]
    }

    fn add(&mut self, series: &str) -> Option<()> {
        let (name, rest) = series.split_at(series.find(['{', ' '])?);
        let (mut labels, rest) = match rest.strip_prefix('{') {
            Some(rest) => parse_labels(rest)?,
            None => (HashMap::new(), rest),
        };
        let value: f64 = rest.split_whitespace().next()?.parse().ok()?;

        let link = || labels.get("link")?.parse().ok();
        let (subject, name) = match name.split_once('_') {
            Some(("link", name)) => (Subject::Link(link()?), name),
            Some(("channel", figure)) => {
                let link = link()?;
                let (name, direction) =
                    (labels.remove("channel")?, labels.get("direction")?.clone());
                (
                    Subject::Channel {
                        link,
                        name,
                        direction,
                    },
                    figure,
                )
            }
            _ => (Subject::Node, name),
        };
        let figures = self.subjects.entry(subject).or_default();
        if name == "flush_latency_seconds_bucket" {
            figures
                .flushes
                .push((labels.get("le")?.parse().ok()?, value));
            return Some(());
        }
        let directed = labels.get("direction").map(|way| format!("{name}/{way}"));
        for name in directed.into_iter().chain([name.to_owned()]) {
            *figures.values.entry(name).or_default() += value;
        }
        figures.labels.extend(labels);
        Some(())
    }
}

/// Reads `key="value",...}`, and returns what follows.
fn parse_labels(mut text: &str) -> Option<(HashMap<String, String>, &str)> {
    let mut labels = HashMap::new();
    while !text.starts_with('}') {
        let (key, quoted) = text.trim_start_matches(',').split_once("=\"")?;
        let (mut value, mut letters) = (String::new(), quoted.chars());
        loop {
            value.push(match letters.next()? {
                '"' => break,
                '\\' => letters
                    .next()
                    .map(|letter| if letter == 'n' { '\n' } else { letter })?,
                letter => letter,
            });
        }
        labels.insert(key.to_owned(), value);
        text = letters.as_str();
    }
    Some((labels, &text[1..]))
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::top) fn page(series: &str) -> String {
        format!("ringweir_node_info{{driver=\"epoll\"}} 1\n{series}\n# EOF\n")
    }

    #[test]
    fn a_name_is_read_back_whatever_it_holds() {
        let line =
            r#"ringweir_channel_bytes_total{link="3",channel="a\",b=\"} 1\n\\n",direction="in"} 7"#;
        let sample = Sample::parse(&page(line), Instant::now()).unwrap();
        let channel = Subject::Channel {
            link: 3,
            name: "a\",b=\"} 1\n\\n".into(),
            direction: "in".into(),
        };
        assert_eq!(sample.subjects[&channel].value("bytes_total"), 7.0);
    }

    #[test]
    fn a_page_or_a_line_that_is_cut_short_is_refused() {
        let line = r#"ringweir_link_info{link="3",peer="é\\"} 1"#;
        let refused = |page: &str| Sample::parse(page, Instant::now()).is_err();
        let whole = page(line);
        assert!(!refused(&whole));
        assert!(whole.char_indices().all(|(len, _)| refused(&whole[..len])));
        let mut cuts = line.char_indices().skip("ringweir_".len());
        assert!(cuts.all(|(len, _)| refused(&page(&line[..len]))));
    }
}
