//! A page in Prometheus's text format.

use crate::support::weir::Weir;

pub struct Page(pub String);

impl Page {
    /// Weir's own metrics.
    pub async fn of(weir: &Weir) -> Self {
        Self(weir.get("/metrics").await.body)
    }

    /// The samples that start with this text.
    pub fn samples(&self, start: &str) -> Vec<&str> {
        self.0.lines().filter(|line| !line.starts_with('#') && line.starts_with(start)).collect()
    }

    pub fn sum(&self, start: &str) -> f64 {
        self.samples(start).iter().map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
    }

    #[track_caller]
    pub fn assert_has(&self, samples: &[&str]) {
        for sample in samples {
            assert!(self.0.lines().any(|line| line == *sample), "no {sample} in:\n{}", self.0);
        }
    }

    /// The names of its metrics.
    pub fn families(&self) -> Vec<&str> {
        self.0.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect()
    }
}
