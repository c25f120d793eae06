//! The keys that are read most, from each second's sample.

use std::collections::HashMap;

use serde::Serialize;

use crate::report::Sampled;

/// How many seconds it takes a key's past to count for a third.
const MEMORY: f64 = 8.0;
const TRACKED: usize = 1000;
const SHOWN: usize = 8;
/// With fewer, a key of an evenly read cache could seem hot by chance.
const ENOUGH_SAMPLES: f64 = 8.0;

#[derive(Default)]
pub struct HotKeys {
    /// By their cache or pool, and their text.
    heats: HashMap<(String, String), Heat>,
    seconds: f64,
}

#[derive(Default)]
struct Heat {
    reads: f64,
    samples: f64,
}

#[derive(Serialize)]
pub struct HotKey<'k> {
    owner: &'k str,
    key: &'k str,
    /// Reads a second.
    rate: f64,
}

impl HotKeys {
    pub fn add(&mut self, sampled: Vec<Sampled>, seconds: f64) {
        let kept = (-seconds / MEMORY).exp();
        self.seconds = self.seconds * kept + seconds;
        self.heats.retain(|_, heat| {
            (heat.reads, heat.samples) = (heat.reads * kept, heat.samples * kept);
            heat.samples > 0.2
        });
        for Sampled { owner, key, samples, weight } in sampled {
            let heat = self.heats.entry((owner, key)).or_default();
            heat.reads += samples as f64 * weight;
            heat.samples += samples as f64;
        }
        if self.heats.len() > TRACKED {
            let mut heats = Vec::from_iter(self.heats.drain());
            heats.sort_unstable_by(|(_, a), (_, b)| b.reads.total_cmp(&a.reads));
            self.heats.extend(heats.into_iter().take(TRACKED));
        }
    }

    pub fn hottest(&self) -> Vec<HotKey<'_>> {
        let mut hottest = Vec::new();
        for ((owner, key), heat) in &self.heats {
            // With little traffic every read is sampled, and nothing is left to chance.
            if heat.samples >= ENOUGH_SAMPLES || heat.reads < 1.01 * heat.samples {
                hottest.push(HotKey { owner, key, rate: heat.reads / self.seconds });
            }
        }
        hottest.sort_unstable_by(|a, b| b.rate.total_cmp(&a.rate).then(a.key.cmp(b.key)));
        hottest.truncate(SHOWN);
        hottest
    }
}
