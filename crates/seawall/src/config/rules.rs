//! A section of the file as changes to what the code has set.

use seawall_remote::file::{Mistake, Place, Table, Value};

use crate::error::Error;

/// Why a setting does not fit what it is applied to.
pub(super) type Fit = Result<(), &'static str>;

pub(super) struct Rule<T> {
    pub key: &'static str,
    pub place: Place,
    /// Its key's place among those that the section can have.
    pub rank: usize,
    pub apply: Box<dyn Fn(&mut T) -> Fit + Send + Sync>,
}

impl<T> Rule<T> {
    pub fn misfit(&self, reason: &str) -> Mistake {
        self.place.error(format_args!("`{}` does not apply, since {reason}", self.key))
    }
}

pub(super) struct Reader<'t, T> {
    table: Table<'t>,
    rules: Vec<Rule<T>>,
    rank: usize,
}

impl<'t, T> Reader<'t, T> {
    pub fn new(table: Table<'t>) -> Self {
        Self { table, rules: Vec::new(), rank: 0 }
    }

    /// A setting that fits only some targets.
    pub fn fitting<X: Clone + Send + Sync + 'static>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&Value<'_>) -> Result<X, String>,
        apply: impl Fn(&mut T, X) -> Fit + Send + Sync + 'static,
    ) -> Result<(), Mistake> {
        self.rank += 1;
        if let Some((value, place)) = self.table.take(key, parse)? {
            let apply = Box::new(move |target: &mut T| apply(target, value.clone()));
            self.rules.push(Rule { key, place, rank: self.rank, apply });
        }
        Ok(())
    }

    pub fn setting<X: Clone + Send + Sync + 'static>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&Value<'_>) -> Result<X, String>,
        field: impl Fn(&mut T) -> &mut X + Send + Sync + 'static,
    ) -> Result<(), Mistake> {
        self.fitting(key, parse, move |target, value| {
            *field(target) = value;
            Ok(())
        })
    }

    /// Tries the rules on `defaults` one at a time, so that a fault is reported at its own line.
    pub fn finish(
        self,
        defaults: &mut T,
        check: impl Fn(&T) -> Result<(), Error>,
    ) -> Result<Vec<Rule<T>>, Mistake> {
        self.table.finish()?;
        for rule in &self.rules {
            (rule.apply)(defaults).map_err(|reason| rule.misfit(reason))?;
            check(defaults).map_err(|fault| rule.place.error(fault))?;
        }
        Ok(self.rules)
    }
}
