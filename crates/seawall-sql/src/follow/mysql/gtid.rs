//! A place in the binlog, as the transactions before it. It is the same on every server of a set.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use mysql_common::packets::{GnoInterval, Sid, Tag};
use uuid::Uuid;

use crate::follow::saved::Position;

/// One transaction.
#[derive(Clone, Debug, PartialEq)]
pub enum Gtid {
    /// The tag is empty if there is none.
    MySql {
        source: Uuid,
        tag: String,
        number: u64,
    },
    MariaDb {
        domain: u32,
        server: u32,
        number: u64,
    },
}

/// Written as `@@gtid_executed` or `@@gtid_binlog_pos` is. A server has only one of the two kinds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gtids {
    /// In order, and with gaps between them.
    sources: BTreeMap<(Uuid, String), Vec<Range<u64>>>,
    /// The server and number of each one's last transaction.
    domains: BTreeMap<u32, (u32, u64)>,
}

fn insert(ranges: &mut Vec<Range<u64>>, new: Range<u64>) {
    let first = ranges.partition_point(|range| range.end < new.start);
    let after = ranges.partition_point(|range| range.start <= new.end);
    let touched = ranges[first..after].iter();
    let joined = touched.fold(new, |all, one| all.start.min(one.start)..all.end.max(one.end));
    ranges.splice(first..after, [joined]);
}

impl Gtids {
    pub fn add(&mut self, gtid: Gtid) {
        match gtid {
            Gtid::MySql { source, tag, number } => {
                self.add_range((source, tag), number..number.saturating_add(1))
            }
            Gtid::MariaDb { domain, server, number } => {
                _ = self.domains.insert(domain, (server, number))
            }
        }
    }

    pub fn add_range(&mut self, source: (Uuid, String), numbers: Range<u64>) {
        insert(self.sources.entry(source).or_default(), numbers);
    }

    pub fn sids(&self) -> Vec<Sid<'static>> {
        let sid = |((source, tag), ranges): (&(Uuid, String), &Vec<Range<u64>>)| {
            let intervals = ranges.iter().map(|range| GnoInterval::new(range.start, range.end));
            let sid = Sid::new(source.into_bytes()).with_intervals(intervals.collect());
            Tag::new(tag.clone()).into_iter().fold(sid, Sid::with_tag)
        };
        self.sources.iter().map(sid).collect()
    }

    fn parse_one(&mut self, text: &str) -> Option<()> {
        let Some((source, rest)) = text.split_once(':') else {
            let [domain, server, number] = Vec::from_iter(text.split('-'))[..] else { return None };
            self.domains.insert(domain.parse().ok()?, (server.parse().ok()?, number.parse().ok()?));
            return Some(());
        };
        let (source, mut tag) = (source.parse().ok()?, String::new());
        for part in rest.split(':') {
            if !part.starts_with(|letter: char| letter.is_ascii_digit()) {
                tag = Tag::new(part.to_lowercase()).ok().map(|_| part.to_lowercase())?;
                continue;
            }
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let range = first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?;
            let range = Some(range).filter(|range| !range.is_empty())?;
            self.add_range((source, tag.clone()), range);
        }
        Some(())
    }
}

impl Position for Gtids {
    fn covers(&self, other: &Self) -> bool {
        let has = |source, wanted: &Range<u64>| {
            let mut ranges = self.sources.get(source).into_iter().flatten();
            ranges.any(|range| range.start <= wanted.start && wanted.end <= range.end)
        };
        let has_reached = |(domain, (_, wanted)): (&u32, &(u32, u64))| {
            self.domains.get(domain).is_some_and(|(_, number)| number >= wanted)
        };
        other.sources.iter().all(|(source, ranges)| ranges.iter().all(|range| has(source, range)))
            && other.domains.iter().all(has_reached)
    }
}

impl FromStr for Gtids {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut gtids = Self::default();
        let mut parts = text.split(',').map(str::trim).filter(|part| !part.is_empty());
        parts.try_for_each(|part| gtids.parse_one(part)).ok_or("it is no set of GTIDs")?;
        Ok(gtids)
    }
}

impl fmt::Display for Gtids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |range: &Range<u64>| match range.end - 1 {
            last if last == range.start => format!(":{last}"),
            last => format!(":{}-{last}", range.start),
        };
        let sources = self.sources.iter().map(|((source, tag), ranges)| {
            let colon = if tag.is_empty() { "" } else { ":" };
            format!("{source}{colon}{tag}{}", String::from_iter(ranges.iter().map(range)))
        });
        let domains = self
            .domains
            .iter()
            .map(|(domain, (server, number))| format!("{domain}-{server}-{number}"));
        f.write_str(&Vec::from_iter(sources.chain(domains)).join(","))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const SOURCE: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    #[test]
    fn sets_are_read_as_servers_write_them() {
        let tagged: Gtids = format!("{SOURCE}:1-5:7:Night_Job:1-2,\n{SOURCE}:6").parse().unwrap();
        assert_eq!(tagged.to_string(), format!("{SOURCE}:1-7,{SOURCE}:night_job:1-2"));
        assert_eq!("1-2-30, 0-1-7".parse::<Gtids>().unwrap().to_string(), "0-1-7,1-2-30");
        for wrong in ["0-1", "x:1", "0-1-7'; --", &format!("{SOURCE}:5-2"), &format!("{SOURCE}:")] {
            assert!(wrong.parse::<Gtids>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_set_covers_exactly_what_was_added_in_any_order() {
        let (mut random, source) = (fastrand::Rng::with_seed(6), SOURCE.parse().unwrap());
        let one = |number| Gtid::MySql { source, tag: String::new(), number };
        for _ in 0..300 {
            let (mut set, mut model) = (Gtids::default(), BTreeSet::new());
            for number in Vec::from_iter((0..random.usize(..30)).map(|_| random.u64(1..25))) {
                set.add(one(number));
                model.insert(number);
            }
            assert_eq!(set.to_string().parse(), Ok(set.clone()));
            for first in 1..25 {
                let two = format!("{SOURCE}:{first}-{}", first + 1).parse().unwrap();
                assert_eq!(
                    set.covers(&two),
                    model.contains(&first) && model.contains(&(first + 1))
                );
            }
        }
    }
}
