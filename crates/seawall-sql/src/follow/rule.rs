//! What is to be done when a table's rows change.

use serde_json::json;

use super::cell::Cell;
use super::template::Template;

/// The keys and tags that a change to one table's row invalidates. Its old and new values both count.
#[derive(Clone, Debug)]
#[must_use]
pub struct Rule {
    table: String,
    narrows: bool,
    is_spelt_exactly: bool,
    pub(super) actions: Result<Vec<Action>, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    pub table: String,
    pub columns: Vec<String>,
    pub target: Target,
    pub narrows: bool,
    pub is_spelt_exactly: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// With `fields`, the key is a struct.
    Cache {
        name: String,
        fields: Vec<&'static str>,
        refreshes: bool,
    },
    Tag(Template),
    Plain(Template),
}

impl Rule {
    /// For the table of this name. In PostgreSQL it may start with a schema and a dot.
    pub fn table(name: &str) -> Self {
        Self {
            table: name.into(),
            narrows: false,
            is_spelt_exactly: false,
            actions: Ok(Vec::new()),
        }
    }

    /// Invalidates a key of `cache`: the value of one column, or a tuple of several. For a struct,
    /// write each as `field = column`, in the struct's order.
    pub fn invalidate(self, cache: &str, key: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.of_cache(cache, key, false)
    }

    /// The same, and has the key loaded again, if the follower has the
    /// [loading cache](crate::Follower::loading_cache).
    pub fn refresh(self, cache: &str, key: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.of_cache(cache, key, true)
    }

    /// Invalidates a tag, such as `author:{author_id}`.
    pub fn tag(self, template: &str) -> Self {
        let parsed = Template::parse(template).map_err(|fault| format!("a tag {fault}"));
        self.add(parsed.map(|(template, columns)| (Target::Tag(template), columns)))
    }

    /// Has the table's cached queries that [name tags](crate::QueryAs::tags) invalidated only through
    /// those. Each such query must then name one that this rule gives for every row that it depends on.
    pub fn narrow(mut self) -> Self {
        self.actions.iter_mut().flatten().for_each(|action| action.narrows = true);
        Self { narrows: true, ..self }
    }

    /// Says that the application spells its keys and tags exactly as the rows do. Without that, a MySQL or
    /// MariaDB column that ignores letter case is refused, since `"ann"` would not invalidate `"Ann"`.
    pub fn exact_spelling(mut self) -> Self {
        self.actions.iter_mut().flatten().for_each(|action| action.is_spelt_exactly = true);
        Self { is_spelt_exactly: true, ..self }
    }

    /// Deletes another program's key, such as `article:{id}`, from the pool of `[remote]`.
    pub fn delete(self, template: &str) -> Self {
        let parsed =
            Template::parse(template).and_then(|(template, columns)| match template.prefix() {
                "" => Err("must start with some text, or any key at all could be taken for one"),
                _ => Ok((Target::Plain(template), columns)),
            });
        self.add(parsed.map_err(|fault| format!("a key to delete {fault}")))
    }

    fn of_cache(
        self,
        cache: &str,
        key: impl IntoIterator<Item: AsRef<str>>,
        refreshes: bool,
    ) -> Self {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for part in key {
            let (field, column) = part.as_ref().split_once('=').unzip();
            // Serde takes only static names. These are few, and made once.
            fields.extend(field.map(|field| &*String::from(field.trim()).leak()));
            columns.push(column.unwrap_or(part.as_ref()).trim().into());
        }
        let is_even = fields.is_empty() || fields.len() == columns.len();
        let target = Target::Cache { name: cache.into(), fields, refreshes };
        let uneven = || "a key must name a field for every column, or for none".into();
        self.add(is_even.then_some((target, columns)).ok_or_else(uneven))
    }

    fn add(mut self, action: Result<(Target, Vec<String>), String>) -> Self {
        match (&mut self.actions, action) {
            (Ok(all), Ok((target, columns))) => {
                all.push(Action {
                    table: self.table.clone(),
                    columns,
                    target,
                    narrows: self.narrows,
                    is_spelt_exactly: self.is_spelt_exactly,
                });
            }
            (Ok(_), Err(fault)) => self.actions = Err(format!("table {:?}: {fault}", self.table)),
            (Err(_), _) => {}
        }
        self
    }
}

impl Action {
    /// The same for two that invalidate the same. It is part of a stored format.
    pub fn signature(&self) -> serde_json::Value {
        let Self { table, columns, target, .. } = self;
        let marks = Vec::from_iter(columns.iter().map(|_| Cell::Text("\0".into())));
        match target {
            Target::Cache { name, fields, .. } => json!([table, columns, "cache", name, fields]),
            Target::Tag(text) => json!([table, columns, "tag", text.fill(&marks)]),
            Target::Plain(text) => json!([table, columns, "delete", text.fill(&marks)]),
        }
    }
}
