//! A statement with its numbers left out. Those that differ only in `LIMIT 20` or `id = 7` have one
//! outline, and need to be parsed only once.

use super::{Change, Outline};

/// `None` if it has no number.
pub fn shape(sql: &str) -> Option<String> {
    let (bytes, mut shape, mut copied) = (sql.as_bytes(), String::new(), 0);
    for at in 1..bytes.len() {
        if bytes[at].is_ascii_digit() && b" \n\t(,=<>+-".contains(&bytes[at - 1]) {
            let end = at + bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            if bytes.get(end).is_none_or(|next| b" \r\n\t),;".contains(next)) {
                shape.extend([&sql[copied..at], "\0"]);
                copied = end;
            }
        }
    }
    (copied > 0 && !sql.contains('\0')).then(|| shape + &sql[copied..])
}

impl Outline {
    /// Whether it is that of every statement of the same shape. A name in quotes can hold a number.
    pub fn fits_its_shape(&self) -> bool {
        let relations = self.relations.iter().chain(self.writes.iter().map(|(name, _)| name));
        let names = relations.chain(self.calls.iter().map(|(name, _)| name));
        let columns = self.writes.iter().filter_map(|(_, change)| match change {
            Change::Update(columns) => Some(columns),
            _ => None,
        });
        let parts = names.flat_map(|name| name.schema.iter().chain([&name.name]));
        let mut all = parts.chain(columns.flatten()).chain(&self.defined);
        self.words.is_none() && all.all(|name| shape(name).is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::Dialect;

    #[test]
    fn only_numbers_that_stand_alone_are_left_out() {
        let of = |id: u32| {
            shape(&format!("SELECT $1, t2.3d FROM t2 WHERE id IN ({id},-{id}) LIMIT {id}"))
        };
        assert_eq!(of(7).unwrap(), "SELECT $1, t2.3d FROM t2 WHERE id IN (\0,-\0) LIMIT \0");
        assert_eq!((of(7) == of(4242), shape("SELECT * FROM t2 WHERE id = $1")), (true, None));
    }

    #[test]
    fn a_name_with_a_number_is_not_shared() {
        let fits = |sql| Outline::of(sql, Dialect::Postgres).fits_its_shape();
        assert!(fits("SELECT * FROM sales_2026 WHERE id = 1"));
        assert!(!fits("SELECT * FROM \"sales 2026 all\" WHERE id = 1"));
    }
}
