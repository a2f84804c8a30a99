// SPDX-License-Identifier: GPL-2.0

//! Hands the kernel's counters to the Prometheus client library.

use crate::{
    error::{Kind, Result},
    output::printable,
    sysfs,
};
use prometheus_client::{
    collector::Collector,
    encoding::{prometheus_text, DescriptorEncoder, NoLabelSet},
    metrics::MetricType,
    registry::Registry,
};
use std::{collections::BTreeMap, fmt, path::Path};

/// A metric's name, without our prefix or `_total`, and its help.
pub type Metric = (&'static str, &'static str);

#[derive(Debug)]
pub enum Sample {
    Counter(u64),
    Gauge(u64),
    /// A gauge in seconds, given in milliseconds.
    Millis(u64),
    /// Each bucket has its bound, or none for the last, and only its own count.
    Histogram {
        sum_us: u64,
        buckets: Vec<(Option<u64>, u64)>,
    },
}

/// A file that holds one number, and the metric that it becomes.
pub type FileMetric = (&'static str, fn(u64) -> Sample, Metric);

type Labels = Vec<(&'static str, String)>;

#[derive(Debug, Default)]
pub struct Samples(BTreeMap<Metric, BTreeMap<Labels, Sample>>);

impl Samples {
    pub fn add(&mut self, name: Metric, labels: &[(&'static str, &str)], value: Sample) {
        // The format passes control characters on, so escape them. Escaping backslashes too
        // keeps distinct names distinct.
        let text = |text: &str| printable(&text.replace('\\', "\\\\"));
        let labels = labels.iter().map(|&(key, value)| (key, text(value)));
        let family = self.0.entry(name).or_default();
        family.insert(labels.collect(), value);
    }

    /// Adds those of `files` that exist. A module that is not loaded has none.
    pub fn add_files(&mut self, dir: &Path, files: &[FileMetric]) -> Result {
        for &(file, value, name) in files.iter().filter(|(file, ..)| dir.join(file).exists()) {
            self.add(name, &[], value(sysfs::number(&dir.join(file))?));
        }
        Ok(())
    }

    pub fn into_text(self) -> Result<String> {
        let (mut registry, mut text) = (Registry::with_prefix("rdma_cmx"), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry)
            .map_err(|error| Kind::Refused.because(format!("cannot print the metrics: {error}")))?;
        Ok(text)
    }
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

impl Collector for Samples {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (&(name, help), family) in &self.0 {
            let kind = match family.values().next() {
                Some(Sample::Counter(_)) => MetricType::Counter,
                Some(Sample::Histogram { .. }) => MetricType::Histogram,
                _ => MetricType::Gauge,
            };
            let mut encoder = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, value) in family {
                let mut one = encoder.encode_family(labels)?;
                match value {
                    Sample::Counter(count) => one.encode_counter::<NoLabelSet, _, u64>(count, None),
                    Sample::Gauge(level) => one.encode_gauge(level),
                    Sample::Millis(millis) => one.encode_gauge(&(*millis as f64 / 1e3)),
                    Sample::Histogram { sum_us, buckets } => {
                        let bound = |micros: Option<u64>| micros.map_or(f64::INFINITY, seconds);
                        let buckets: Vec<_> = buckets.iter().map(|&(b, n)| (bound(b), n)).collect();
                        let count = buckets.iter().map(|&(_, count)| count).sum();
                        one.encode_histogram::<NoLabelSet>(seconds(*sum_us), count, &buckets, None)
                    }
                }?;
            }
        }
        Ok(())
    }
}
