//! What a query's rows are kept under. It is a stored format.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::arguments::Arguments;
use super::plans::Plan;
use super::row_type::RowType;

#[derive(Clone)]
pub struct QueryKey {
    pub plan: Arc<Plan>,
    pub row: RowType,
    pub form: Form,
    pub arguments: Arguments,
    pub tags: Vec<String>,
}

/// What is taken from the statement's result.
#[derive(Clone, Copy, PartialEq)]
pub struct Form {
    pub first_row: bool,
    pub first_column: bool,
}

impl QueryKey {
    fn statement(&self) -> (&str, &str) {
        (self.plan.sql.as_str(), &self.plan.meaning.scope)
    }

    pub fn weight(&self) -> usize {
        let tags: usize = self.tags.iter().map(String::len).sum();
        size_of::<Self>() + self.plan.sql.as_str().len() + self.arguments.weight() + tags
    }
}

impl Hash for QueryKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.plan.hash, &self.arguments).hash(state);
    }
}

impl PartialEq for QueryKey {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        (self.row.id, self.form) == (other.row.id, other.form)
            && (&self.arguments, &self.tags) == (&other.arguments, &other.tags)
            && (Arc::ptr_eq(&self.plan, &other.plan) || self.statement() == other.statement())
    }
}

impl Eq for QueryKey {}

impl Serialize for QueryKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let form = match (self.form.first_row, self.form.first_column) {
            (false, false) => "rows",
            (true, false) => "row",
            (false, true) => "values",
            (true, true) => "value",
        };
        let (sql, scope) = self.statement();
        (sql, &self.arguments, &self.tags, form, (self.row.describe)(), scope).serialize(serializer)
    }
}
